"""Range checks for hyperparameters. A `ValueError` names the parameter and its value."""


def require_at_least(minimum: float, **values: float) -> None:
    """Raise unless each of `values` is at least `minimum`."""
    for name, value in values.items():
        if not value >= minimum:
            raise ValueError(f"{name} must be at least {minimum}, got {value}")


def require_positive(**values: float) -> None:
    """Raise unless each of `values` is greater than 0."""
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"{name} must be positive, got {value}")


def require_dropout_rate(**values: float) -> None:
    """Raise unless each of `values` is in [0, 1)."""
    for name, value in values.items():
        if not 0 <= value < 1:
            raise ValueError(f"{name} must be in [0, 1), got {value}")


def require_attention_width(width: int, heads: int, *, even: bool) -> None:
    """Raise unless `width` is a multiple of `heads`, and of 2 if `even` is True."""
    if width % heads:
        raise ValueError(f"width must be a multiple of heads, got width={width}, heads={heads}")
    if even and width % 2:
        raise ValueError(f"width must be even, got {width}")
