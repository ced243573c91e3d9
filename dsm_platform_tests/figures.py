"""A fast substitute for `Canvas.render_png`, whose bytes still depend on all the content."""

import io
import json

from dsm_platform.report.canvas import DPI


def render_png_without_layout(canvas):
    """Return the figure as a PNG with every data artist, but without layout or ticks.

    Those two take most of the rendering time. The axes, and the text that may be cropped without
    a layout, are stored in the PNG's metadata instead.
    """
    figure = canvas.figure
    description = [text.get_text() for text in figure.texts]
    legends = list(figure.legends)
    for axes in figure.axes:
        description += [axes.get_title(location) for location in ("left", "center", "right")]
        description += [text.get_text() for text in axes.texts]
        if legend := axes.get_legend():
            legends.append(legend)
        for axis in (axes.xaxis, axes.yaxis):
            description.append(describe_axis(axis))
            axis.set_visible(False)
    for legend in legends:
        description += [text.get_text() for text in (legend.get_title(), *legend.get_texts())]

    figure.set_layout_engine(None)
    image = io.BytesIO()
    figure.savefig(
        image,
        format="png",
        dpi=DPI,
        metadata={"Software": None, "Description": json.dumps(description)},
        pil_kwargs={"compress_level": 1},
    )
    return image.getvalue()


def describe_axis(axis):
    """Return the label, scale, limits and major ticks of `axis`, without creating tick artists."""
    locations = [float(location) for location in axis.get_majorticklocs()]
    return {
        "label": axis.get_label_text(),
        "scale": axis.get_scale(),
        "limits": axis.get_view_interval().tolist(),
        "tick_locations": locations,
        "tick_labels": [str(label) for label in axis.get_major_formatter().format_ticks(locations)],
    }
