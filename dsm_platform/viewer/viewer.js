// Names from the user's files reach the page only as text nodes.
const OUTSIDE_AOA_LAYER = "(outside)";
const INITIAL_HALF_EXTENT = 0.55; // as a fraction of the map's extent, which leaves a margin
const WHOLE_PERIOD = -1; // the date slider's value for the band that aggregates all dates
const numberFormat = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });

const getElement = (id) => document.getElementById(id);
const createModel = (type, properties) => new (Bokeh.Models.get(type))(properties);

let metadata; // of the selected release
let renderers; // band, mask, samples and marker
let plotView;
let selectedPoint; // in Web Mercator metres
const { releases, basemap } = await fetchJson("releases");

async function fetchJson(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function getReleaseUrl() {
  return `releases/${encodeURIComponent(getElement("partition").value)}/${getElement("release").value}`;
}

function getDateQuery() {
  const dateIndex = getElement("date").value;
  return metadata.dates.length && dateIndex >= 0 ? `date=${dateIndex}` : "";
}

function createElement(tag, children = [], properties = {}) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createLegendEntry(name, colour) {
  const swatch = createElement("i");
  swatch.style.background = colour;
  return createElement("span", [swatch, name], { className: "legend-entry" });
}

// `options` holds [value, text] pairs. `preferredValue` is selected if it is one of the values.
function setOptions(select, options, preferredValue) {
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  if (options.some(([value]) => value === preferredValue)) select.value = preferredValue;
}

function showError(message) {
  Object.assign(getElement("message"), { textContent: message, hidden: !message });
}

// Handlers run one at a time, so that a slow response cannot overwrite a later selection.
let handlerQueue = Promise.resolve();
function serializeHandler(handler) {
  return (...args) => {
    handlerQueue = handlerQueue
      .then(() => handler(...args))
      .then(() => showError(""), (error) => showError(error.message));
  };
}

function createTileSource(url) {
  return createModel("WMTSTileSource", { url, max_zoom: 26 });
}

function createBandSource(band) {
  return createTileSource(`${getReleaseUrl()}/tiles/${encodeURIComponent(band)}/{Z}/{X}/{Y}.png?${getDateQuery()}`);
}

function createBandRenderer(band, alpha) {
  return createModel("TileRenderer", { tile_source: createBandSource(band), smoothing: false, render_parents: false, alpha });
}

function createPointRenderer(columns, style) {
  const glyph = createModel("Scatter", { x: { field: "x" }, y: { field: "y" }, ...style });
  return createModel("GlyphRenderer", { glyph, data_source: createModel("ColumnDataSource", { data: columns }) });
}

function createAxis(dimension, label) {
  return createModel("MercatorAxis", {
    axis_label: label,
    ticker: createModel("MercatorTicker", { dimension }),
    formatter: createModel("MercatorTickFormatter", { dimension }),
  });
}

async function drawPlot() {
  const [west, south, east, north] = metadata.bounds;
  const { clientWidth: widthPx, clientHeight: heightPx } = getElement("map");
  const metresPerPx = Math.max((east - west) / widthPx, (north - south) / heightPx);
  const createRange = (centre, sizePx) => {
    const halfExtent = INITIAL_HALF_EXTENT * metresPerPx * sizePx;
    return createModel("Range1d", { start: centre - halfExtent, end: centre + halfExtent });
  };
  renderers = {
    band: createBandRenderer(getElement("band").value, basemap ? 0.8 : 1),
    mask: createBandRenderer(OUTSIDE_AOA_LAYER, 1),
    samples: createPointRenderer(
      { x: [], y: [], colour: [] },
      { size: 6, fill_color: { field: "colour" }, line_color: "white", line_width: 0.7 },
    ),
    marker: createPointRenderer({ x: [], y: [] }, { size: 14, fill_color: null, line_color: "#ff2d55", line_width: 2.5 }),
  };
  const background = basemap ? [createModel("TileRenderer", { tile_source: createTileSource(basemap) })] : [];
  const zoomTool = createModel("WheelZoomTool", { zoom_on_axis: false });
  const tools = [createModel("PanTool"), zoomTool, createModel("ResetTool")];
  const plot = createModel("Plot", {
    x_range: createRange((west + east) / 2, widthPx),
    y_range: createRange((south + north) / 2, heightPx),
    renderers: [...background, renderers.band, renderers.mask, renderers.samples, renderers.marker],
    sizing_mode: "stretch_both",
    below: [createAxis("lon", "Longitude (°)")],
    left: [createAxis("lat", "Latitude (°)")],
    toolbar: createModel("Toolbar", { tools, active_scroll: zoomTool, logo: null }),
  });
  plot.on_event("tap", serializeHandler(({ x, y }) => {
    selectedPoint = { x, y };
    return showPoint();
  }));
  const bokehDocument = new (Bokeh.require("document").Document)({ roots: [plot] });
  plotView?.clear();
  plotView = await Bokeh.embed.add_document_standalone(bokehDocument, getElement("map"));
}

async function showPartition() {
  const partition = getElement("partition").value;
  const newestFirst = releases.filter((row) => row.partition === partition).reverse();
  const options = newestFirst.map((row) => [row.release, `${row.release}: ${row.state}, ${row.time.slice(0, 10)}`]);
  setOptions(getElement("release"), options, newestFirst.find((row) => row.state === "current")?.release);
  history.replaceState(null, "", `#${encodeURIComponent(partition)}`);
  await showRelease();
}

async function showRelease() {
  const previousBounds = String(metadata?.bounds);
  metadata = await fetchJson(`${getReleaseUrl()}/about`);
  Object.assign(getElement("report"), { href: `${getReleaseUrl()}/report`, hidden: !metadata.report });
  setOptions(getElement("band"), metadata.bands.map(({ band }) => [band, band]), getElement("band").value);
  Object.assign(getElement("date"), { max: metadata.dates.length - 1, value: WHOLE_PERIOD });
  if (String(metadata.bounds) !== previousBounds) {
    selectedPoint = null;
    await drawPlot();
  }
  await showBand();
  await showSamples();
}

async function showBand() {
  const { band, dated, meaning, unit } = metadata.bands.find((row) => row.band === getElement("band").value);
  if (!dated) getElement("date").value = WHOLE_PERIOD;
  getElement("date-control").hidden = !dated;
  getElement("date-label").textContent = metadata.dates[getElement("date").value] ?? "the whole period";
  // The text after the last colon describes the aggregation over dates.
  getElement("meaning").textContent = getDateQuery() ? meaning.replace(/: [^:]*$/, "") : meaning;
  renderers.band.tile_source = createBandSource(band);
  renderers.mask.setv({
    tile_source: createBandSource(OUTSIDE_AOA_LAYER),
    visible: getElement("mask").checked && band !== "aoa",
  });
  showLegend(await fetchJson(`${getReleaseUrl()}/legend/${encodeURIComponent(band)}`), unit);
  await showPoint();
}

function showLegend(legend, unit) {
  if (legend.classes) {
    const entries = Object.values(legend.classes).map(([name, colour]) => createLegendEntry(name, colour));
    getElement("legend").replaceChildren(...entries);
    return;
  }
  const ramp = createElement("div", [], { className: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${legend.colours})`;
  const texts = [`≤ ${numberFormat.format(legend.low)}`, unit, `≥ ${numberFormat.format(legend.high)}`];
  const labels = texts.map((text) => createElement("span", [text]));
  getElement("legend").replaceChildren(ramp, createElement("div", labels, { className: "ramp-labels" }));
}

async function showSamples() {
  const { x, y, role: roles } = getElement("samples").checked
    ? await fetchJson(`${getReleaseUrl()}/samples`)
    : { x: [], y: [], role: [] };
  const getColour = (role) => metadata.roles[role] ?? "black";
  renderers.samples.data_source.data = { x, y, colour: roles.map(getColour) };
  getElement("roles").replaceChildren(...[...new Set(roles)].map((role) => createLegendEntry(role, getColour(role))));
}

function formatValue(value, unit) {
  return typeof value === "number" ? `${numberFormat.format(value)} ${unit}`.trim() : value;
}

async function showPoint() {
  const panel = getElement("point");
  if (!selectedPoint) {
    renderers.marker.data_source.data = { x: [], y: [] };
    panel.replaceChildren(createElement("small", ["Click the map to read the values at a point."]));
    return;
  }
  const { x, y } = selectedPoint;
  renderers.marker.data_source.data = { x: [x], y: [y] };
  const { lon, lat, values } = await fetchJson(`${getReleaseUrl()}/value?x=${x}&y=${y}&${getDateQuery()}`);
  const rows = metadata.bands
    .filter(({ band }) => band in values)
    .map(({ band, unit }) => [band, formatValue(values[band], unit)]);
  const textByBand = Object.fromEntries(rows);
  const primaryBand = ["prediction", getElement("band").value].find((band) => band in textByBand);
  const [lower, upper] = ["lower90", "upper90"].map((bound) => textByBand[bound] ?? textByBand[`${primaryBand}_${bound}`]);
  const notes = [];
  if (lower) notes.push(`90% interval: ${lower} to ${upper}`);
  if (textByBand.aoa === "outside") notes.push("Outside the area of applicability: the prediction is not reliable.");
  panel.replaceChildren(
    createElement("small", [`Latitude ${lat.toFixed(6)}°, longitude ${lon.toFixed(6)}°`]),
    createElement("strong", [textByBand[primaryBand] ?? "Not mapped"]),
    ...notes.map((note) => createElement("div", [note])),
    createElement("table", rows.map((cells) => createElement("tr", cells.map((cell) => createElement("td", [cell]))))),
  );
}

function showInitialPartition() {
  if (!releases.length) throw new Error("The store has no releases. Try `dsm demo`.");
  const partitions = [...new Set(releases.map((row) => row.partition))].sort();
  const options = partitions.map((partition) => [partition, partition.replace("__", ": ")]);
  setOptions(getElement("partition"), options, decodeURIComponent(location.hash.slice(1)));
  return showPartition();
}

getElement("partition").onchange = serializeHandler(showPartition);
getElement("release").onchange = serializeHandler(showRelease);
for (const id of ["band", "date", "mask"]) getElement(id).onchange = serializeHandler(showBand);
getElement("samples").onchange = serializeHandler(showSamples);
serializeHandler(showInitialPartition)();
