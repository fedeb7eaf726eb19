"""Read Weka's ARFF format with SciPy."""

import io
from pathlib import Path

from jaxgp.base.errors import InputError, require
from jaxgp.io.delimited_table import Row
from jaxgp.regression.table import Table


def parse_arff(path: Path, text: str) -> Table:
    """Parse an ARFF file.

    Args:
        path: The file, for messages.
        text: Its content.

    Returns:
        The table, with a column for each attribute.

    Raises:
        InputError: If SciPy cannot parse the file, or it has no data rows.
    """
    from scipy.io import arff  # Imported lazily: the import is slower than most file reads.

    lines = [line.strip() for line in text.split("\n")]
    keywords = [line.lower() for line in lines]
    require("@data" in keywords, f"{path}: an ARFF file needs a line with @data")
    data_line = keywords.index("@data") + 1
    line_numbers = [
        number
        for number, line in enumerate(lines[data_line:], data_line + 1)
        if line and not line.startswith("%")
    ]
    require(line_numbers, f"{path}, line {data_line}: no rows follow @data")
    try:
        records, metadata = arff.loadarff(io.StringIO("\n".join(lines)))
    except (arff.ArffError, ValueError, IndexError, NotImplementedError) as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"{path}: not dense ARFF with numeric and nominal attributes: {cause:.200}"
        ) from error
    require(metadata.names(), f"{path}: an ARFF file needs @attribute lines before @data")
    rows = [
        Row(number, [x.decode() if isinstance(x, bytes) else str(x) for x in record])
        for number, record in zip(line_numbers, records.tolist(), strict=True)
    ]
    return Table(path, metadata.names(), rows, header_line=data_line)
