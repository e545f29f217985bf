"""What a caller, such as `actstress llm`, knows about an audited model beyond its modules."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple


class AuditSubject(NamedTuple):
    """A description of the audited model and data.

    Attributes:
        name: The model's name.
        data_name: The name of the data, or "" if unknown.
        activation_site_names: The activations that get faults, bit flips and the clamp. If empty,
            the audit finds them.
        sites_by_category: The sites whose magnitudes are reported, in layer order. The default is
            the audit's activation sites.
        decode_token: Converts a token ID to text.
        compared_formats: The (scheme, bit width) pairs to compare with the audit's own scheme.
    """

    name: str
    data_name: str = ""
    activation_site_names: Sequence[str] = ()
    sites_by_category: Mapping[str, Sequence[str]] | None = None
    decode_token: Callable[[int], str] | None = None
    compared_formats: Sequence[tuple[str, int]] = ()
