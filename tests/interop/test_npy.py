"""NumPy reads the .npy and .npz files that we write, and we read those that it writes."""

import io
import zipfile

import numpy as np
import pytest
from binding import ffi, lib, shape, to_c

# By tk_dtype. NumPy has no BF16.
CODES = ["f4", "i4", "f8", "f2", None, "i8", "i2", "i1", "u1", "u2", "u4", "u8", "b1"]
SHAPES = [(), (0,), (3, 0, 2), (7,), (40, 50), (2, 3, 1, 4, 2, 3)]
every_dtype = pytest.mark.parametrize("code", [code for code in CODES if code])


def examples(code):
    """Any bits, NaNs included; and runs that repeat at many distances."""
    rng = np.random.default_rng(0)
    for dims in SHAPES:
        size = int(np.prod(dims)) * int(code[1])
        yield rng.integers(0, 2 if code == "b1" else 256, size, np.uint8).view(code).reshape(dims)
    runs = [np.tile(rng.integers(0, 100, n), 2) for n in [*range(1, 270, 3), 3000, 20000, 32768]]
    yield np.concatenate(runs).astype(code)


def source(tk, data):
    """cffi does not zero a struct that is passed by value, so each member is given."""
    tk.lent.append(ffi.from_buffer(data))
    return {"path": ffi.NULL, "data": tk.lent[-1], "size": len(data)}


def saved(save, *arrays, **options):
    file = io.BytesIO()
    save(file, *arrays, **options)
    return file.getvalue()


def assert_same(ours, theirs):
    assert CODES[ours.dtype] == theirs.dtype.str[1:]
    assert tuple(ours.shape.dims)[: ours.shape.rank] == theirs.shape
    assert ffi.buffer(ours.data, theirs.nbytes)[:] == theirs.tobytes()


@every_dtype
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_we_read_what_numpy_writes(tk, code, byte_order, order):
    arrays = {f"größe {i}": x for i, x in enumerate(examples(code))}
    stored = {name: x.astype(byte_order + code, order=order) for name, x in arrays.items()}
    for name, x in stored.items():
        for major in (1, 2, 3):
            data = saved(np.lib.format.write_array, x, version=(major, 0))
            assert_same(tk.npy_array(tk.read_npy(source(tk, data)), ffi.NULL), arrays[name])
    for save in (np.savez, np.savez_compressed):
        file = tk.read_npy(source(tk, saved(save, **stored)))
        for i, (name, x) in enumerate(arrays.items()):
            assert ffi.string(lib.tk_npy_name(file, i)).decode() == name
            assert_same(tk.npy_array(file, name), x)


@every_dtype
def test_numpy_reads_what_we_write(tk, code, tmp_path):
    arrays = list(examples(code))
    data = [ffi.from_buffer(x.tobytes()) for x in arrays]
    ours = [
        {"data": values, "dtype": CODES.index(code), "shape": shape(x.shape)}
        for x, values in zip(arrays, data, strict=True)
    ]
    listed = ffi.new("tk_array[]", ours)
    for x, array in zip(arrays, listed, strict=True):
        tk.save_npy(array, tmp_path / "x.npy")
        assert (tmp_path / "x.npy").read_bytes() == saved(np.save, x)
    sizes = []
    for compress in (False, True):
        tk.save_npz(listed, len(ours), tmp_path / "x.npz", compress=compress)
        sizes.append((tmp_path / "x.npz").stat().st_size)
        with np.load(tmp_path / "x.npz") as file:
            assert file.files == [f"arr_{i}" for i in range(len(ours))]
            for array, x in zip(listed, file.values(), strict=True):
                assert_same(array, x)
    assert sizes[1] < sizes[0]


@every_dtype
def test_npy_tensors_and_datasets_have_numpys_values(tk, code, tmp_path):
    x = (np.arange(60000).reshape(10000, 6) % 251 - 100 * (code[0] in "if")).astype(code)
    np.savez_compressed(tmp_path / "data.npz", x=x, y=np.arange(10000, dtype=np.uint16))
    inputs = {"path": (path := to_c(tmp_path / "data.npz"))}
    before = tk.memory().in_use
    dataset = tk.npy_dataset(inputs=inputs, input_name="x", target_name="y")
    assert tk.memory().in_use - before < 1.15 * (x.nbytes + 30000)
    sample = ffi.new("tk_batch *")
    tk.dataset_get(dataset, 9999, sample)
    assert tk.torch(tk.get(sample, "input")).tolist() == x[9999].tolist()
    assert tk.item(tk.get(sample, "target")) == 9999
    assert np.array_equal(tk.torch(tk.read_npy_tensor({"path": path}, "x")), x)


def test_npz_with_zip64_directory_comment_or_nothing(tk, monkeypatch, tmp_path):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    file = io.BytesIO(saved(np.savez, a=np.arange(3), b=np.arange(9.0)))
    with zipfile.ZipFile(file, "a") as archive:
        archive.comment = b"a comment"
    assert b"PK\6\6" in file.getvalue()
    assert_same(tk.npy_array(tk.read_npy(source(tk, file.getvalue())), "b"), np.arange(9.0))
    assert lib.tk_npy_name(tk.read_npy(source(tk, saved(np.savez))), 0) == ffi.NULL
    tk.save_npz(ffi.NULL, 0, tmp_path / "empty.npz")
    assert np.load(tmp_path / "empty.npz").files == []


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (np.array([{}]), "Python objects"),
        (np.array(["cat"]), "strings"),
        (np.array([b"cat"]), "strings"),
        (np.array([1j]), "complex"),
        (np.zeros(2, "i4,f4"), "structured"),
        (np.array(["2020-01-01"], "M8[D]"), "dates"),
        (np.array([2**63], np.uint64), "does not fit"),
        (np.array([-(2**31) - 1]), "does not fit"),
    ],
)
def test_npz_refuses_one_array_and_reads_the_other(tk, x, words):
    data = source(tk, saved(np.savez, bad=x, good=1.5))
    with pytest.raises(RuntimeError, match=f":bad.*{words}"):
        tk.read_npy_tensor(data, "bad")
    assert tk.item(tk.read_npy_tensor(data, "good")) == 1.5
