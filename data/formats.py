"""File formats that are known but not read, each with a way to convert it."""

from pathlib import PurePath

from unbraid.data.errors import InputError

_TO_PNG = "Convert the images to PNG, for example with ImageMagick: magick mogrify -format png FILES"
_IMAGES: dict[tuple[str, ...], tuple[str, str]] = {
    (".dcm", ".dicom"): (
        "a DICOM image",
        "Save pydicom.dcmread(path).pixel_array as a 16-bit TIFF file, or stack such arrays",
    ),
    (".nii",): ("a NIfTI volume", "Save slices of nibabel.load(path).get_fdata() as TIFF files"),
    (".heic", ".heif", ".avif", ".jp2"): ("a HEIF, AVIF or JPEG 2000 image", _TO_PNG),
    (".svg",): ("an SVG drawing", _TO_PNG),
    (".dng", ".cr2", ".nef"): ("a camera's raw image", _TO_PNG),
}
_FORMATS = {
    **_IMAGES,
    (".pgn",): (
        "chess games in PGN",
        "Write each game's White, Black and Result to a CSV file, for example with chess.pgn.read_headers",
    ),
    (".soc", ".soi", ".toc", ".toi"): (
        "rankings in PrefLib's format",
        "Write a CSV file with a row for each voter and the items from best to worst, for example from "
        "preflibtools' OrdinalInstance(path).full_profile(), and name its columns as the order",
    ),
    (".mtx",): (
        "a Matrix Market matrix",
        "Pass scipy.io.mmread(path) with a row for each item, or for cells scanpy.read_10x_mtx(folder)",
    ),
    (".h5", ".hdf5", ".hdf", ".loom", ".h5mu"): (
        "HDF5 data",
        "Pass one of its arrays, as h5py.File(path)[name][:], or save cells as .h5ad with scanpy",
    ),
    (".nc",): ("NetCDF data", "Pass one of its arrays, as xarray.open_dataset(path)[name].to_numpy()"),
    (".ods", ".numbers", ".xlsb"): ("a spreadsheet other than xlsx", "Save it as xlsx or CSV"),
    (".rds", ".rda", ".rdata"): ("R data", "In R, save the table with write.csv"),
    (".sav",): ("SPSS data", "Pass pandas.read_spss(path), or save that as CSV"),
    (".dta",): ("Stata data", "Pass pandas.read_stata(path), or save that as CSV"),
    (".sas7bdat", ".xpt"): ("SAS data", "Pass pandas.read_sas(path), or save that as CSV"),
    (".mat",): ("MATLAB data", "Pass one of its arrays, as scipy.io.loadmat(path)[name]"),
    (".arff",): ("Weka's ARFF data", "Pass pandas.DataFrame(scipy.io.arff.loadarff(path)[0])"),
    (".xml",): ("XML", "Pass pandas.read_xml(path, xpath=...) with a row for each vote or item"),
    (".html", ".htm"): ("a web page", "Pass one of its tables, as pandas.read_html(path)[0]"),
    (".svmlight", ".libsvm", ".svm"): (
        "sparse rows in the SVMlight format",
        "Pass the matrix and the labels that sklearn.datasets.load_svmlight_file(path) returns",
    ),
    (".feather", ".arrow"): ("an Arrow table", "Pass pandas.read_feather(path), or save that as parquet"),
    (".sqlite", ".sqlite3", ".db", ".duckdb"): ("a database", "Export the table as CSV or parquet"),
    (".pkl", ".pickle", ".joblib", ".pt", ".pth"): (
        "pickled Python objects, which are never loaded since they can run code",
        "If you trust the file, load it yourself and pass the table or array",
    ),
    (".pdf", ".doc", ".docx"): ("a document", "Copy its table into a spreadsheet, and save that as xlsx"),
    (".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst"): ("packed files", "Unpack it, or use zip or gzip"),
}
_BY_SUFFIX = {suffix: entry for suffixes, entry in _FORMATS.items() for suffix in suffixes}
IMAGE_SUFFIXES = tuple(suffix for suffixes in _IMAGES for suffix in suffixes)
"""Those of images that are not read."""


def suffix_of(name: str | PurePath) -> str:
    """A file's suffix in lower case, without a closing `.gz`."""
    return PurePath(str(name).lower().removesuffix(".gz")).suffix


def unread_format(name: str | PurePath) -> str:
    """Two sentences that name a file's format and a way to convert it, or "" for any other format."""
    if suffix_of(name) not in _BY_SUFFIX:
        return ""
    what, remedy = _BY_SUFFIX[suffix_of(name)]
    return f"{PurePath(name).name} is not read, as it holds {what}. {remedy}."


def check_format(name: str | PurePath) -> None:
    """Refuse a file whose suffix shows a format that is not read."""
    if problem := unread_format(name):
        raise InputError(problem)
