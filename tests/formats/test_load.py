import gzip
import io
import pickle
import tarfile

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.formats import samples
from tests.formats.samples import refusal
from whynx.formats import load_model, to_proto


@pytest.mark.parametrize("form", samples.MODEL_WRITERS)
@pytest.mark.parametrize("name", ["model.onnx", "model.ort", "model"])
def test_content_decides_the_format(form, name, tmp_path):
    content = samples.MODEL_WRITERS[form](samples.model(), tmp_path)
    (tmp_path / name).write_bytes(content)
    for source in (tmp_path / name, content, bytearray(content), io.BytesIO(content)):
        loaded = load_model(source)
        assert loaded.format == form
        session = onnxruntime.InferenceSession(to_proto(loaded.model).SerializeToString())
        expected = samples.FEEDS["x"] @ samples.WEIGHT + 0.5
        np.testing.assert_allclose(session.run(None, samples.FEEDS)[0], expected, atol=1e-4)


@pytest.mark.parametrize("form", ["text", "textproto", "json"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(form, encoding):
    text = samples.MODEL_WRITERS[form](samples.model(), None).decode()
    assert load_model(text.replace("\n", "\r\n").encode(encoding)).model.graph.name == "scorer"


TEXT = """# a greeting
<  # the header
    ir_version: 10, opset_import: ["": 18]>
g () => (string y) { y = Constant<value_string = "café">() }
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_comment_ends_with_its_line(line_end):
    (node,) = load_model(TEXT.replace("\n", line_end).encode()).model.graph
    assert node.attributes["value_string"].value == "café"


def test_text_in_a_legacy_encoding_is_refused_rather_than_misread():
    assert f"byte {TEXT.index('é')} is not UTF-8" in refusal(TEXT.encode("cp1252")).headline


def test_a_legacy_encoding_in_comments_and_descriptions_alone_does_no_harm():
    text = """# café
        <ir_version: 10, opset_import: ["": 18], doc_string: "café">
        g (float x) => (float y) { y = Neg(x) }"""
    assert [node.op_type for node in load_model(text.encode("cp1252")).model.graph] == ["Neg"]


@pytest.mark.parametrize("comment", [b"// by hand\n", b"/* by\nhand */ "])
def test_a_model_in_json_may_have_comments_and_a_trailing_comma(comment):
    content = samples.MODEL_WRITERS["json"](samples.model(), None)
    assert to_proto(load_model(comment + content[:-1] + b",}").model) == to_proto(load_model(content).model)


def test_a_parsers_reason_survives_a_long_line():
    content = b'<ir_version: 10, opset_import: ["": 18]> g (float x) => (float y) { ' + b"y = Neg(x) " * 99
    assert "Expected character ) not found" in refusal(content + b"y = Neg(x }").headline


def test_a_producer_may_be_called_like_a_format():
    proto = samples.model()
    proto.producer_name = "ORTModule"
    assert proto.SerializeToString()[4:8] == b"ORTM"
    assert load_model(proto.SerializeToString()).format == "onnx"


@pytest.mark.parametrize(
    ("form", "name"), [("onnx", "a.ort"), ("onnx", "a.ORT"), ("ort", "a.onnx"), ("ort", "a")]
)
def test_the_warning_on_a_name_says_what_onnxruntime_does(form, name, tmp_path):
    (tmp_path / name).write_bytes(samples.MODEL_WRITERS[form](samples.model(), tmp_path))
    (warning,) = load_model(tmp_path / name).warnings
    predicted = dict(warning.notes)["onnxruntime"].split("'")[1]
    with pytest.raises(Exception, match=predicted):
        onnxruntime.InferenceSession(tmp_path / name)


def test_a_fitting_name_gets_no_warning(tmp_path):
    onnx.save(samples.model(), tmp_path / "a.onnx")
    assert load_model(tmp_path / "a.onnx").warnings == ()


def test_mlnet_says_that_other_steps_are_not_run():
    (warning,) = load_model(samples.as_mlnet(samples.model().SerializeToString())).warnings
    assert warning.code.id == "W0409"


def tarred():
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return stream.getvalue()


OTHER_THINGS = {
    "0 bytes": b"",
    "4096 zero bytes": bytes(4096),
    "a file of 12345 bytes": b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\nsize 12345\r\n",
    "404 Not Found": b"\n<!DOCTYPE html><html><title>404 Not Found</title></html>",
    "Entry not found": b"Entry not found",
    "JSON with no graph": b'{"model_type": "bert"}',
    "PyTorch checkpoint": samples.zipped({"archive/data.pkl": b"x"}),
    "load nested/m.onnx": samples.zipped({"nested/m.onnx": b"x"}),
    "no ONNX step": samples.zipped({"Model.key": b"x"}),
    "numpy arrays": samples.FEED_FILES["npz"],
    "safetensors": samples.FEED_FILES["safetensors"],
    "one ONNX tensor": samples.ONE_FEED_FILES["pb"],
    "pickle": pickle.dumps({}),
    "TFLite": b"\x1c\0\0\0TFL3" + bytes(40),
    "saved as text": samples.model().SerializeToString().decode("cp437").encode("utf-16"),
    "GGUF": b"GGUF\3\0\0\0",
    "gzip": gzip.compress(b"x", mtime=0),
    "tar archive": tarred(),
    "starts with 9f 03": b"\x9f\x03\xff" * 9,
}


@pytest.mark.parametrize("words", OTHER_THINGS)
def test_other_things_are_named(words):
    found = refusal(OTHER_THINGS[words])
    assert found.code.id == "W0402"
    assert words in str(found)


def test_a_cut_download_names_the_tensor_and_what_is_missing():
    content = samples.model().SerializeToString()
    found = refusal(content[:3000])
    opsets = len(onnx.ModelProto(opset_import=samples.model().opset_import).SerializeToString())
    assert found.facts == {
        "file": "the model",
        "size": 3000,
        "missing": len(content) - opsets - 3000,
        "tensor": "weight",
    }


@pytest.mark.parametrize("form", ["onnx", "mlnet", "json"])
def test_no_prefix_of_a_model_loads(form):
    content = samples.MODEL_WRITERS[form](samples.model(), None)
    for length in [*range(1, len(content), 97), *range(len(content) - 12, len(content))]:
        assert refusal(content[:length]).code.id in ("W0402", "W0403", "W0404")


def test_a_cut_ort_file_says_where_it_ends(tmp_path):
    found = refusal(samples.as_ort(samples.model(), tmp_path)[:3000])
    assert (found.code.id, found.facts["size"]) == ("W0403", 3000)


@pytest.mark.parametrize("kept", [3000, None])
def test_zero_padding_is_named(kept):
    assert (
        "padded with zeros" in refusal(samples.model().SerializeToString()[:kept].ljust(9000, b"\0")).headline
    )


def test_a_model_that_went_through_a_text_decoder_is_named():
    assert (
        "as text" in refusal(samples.model().SerializeToString().decode(errors="replace").encode()).headline
    )


def test_a_missing_file_or_a_folder_suggests_the_model(tmp_path):
    onnx.save(samples.model(), tmp_path / "model.onnx")
    for wrong in (tmp_path / "modle.onnx", tmp_path):
        assert refusal(wrong).help == (f"did you mean {tmp_path / 'model.onnx'}?",)


def test_deep_text_is_refused_before_the_parser_overflows():
    assert "limit of 100" in refusal(b"<ir_version: 8> g (" + b"seq(" * 200_000).headline


def test_an_archive_that_unpacks_too_far_is_refused(monkeypatch):
    monkeypatch.setattr("whynx.limits.unpacked_bytes", 1000)
    assert refusal(samples.as_mlnet(bytes(100_000))).code.id == "W0411"


def test_too_many_nodes_are_refused_before_the_graph_is_built(monkeypatch):
    monkeypatch.setattr("whynx.limits.nodes", 1)
    monkeypatch.delattr("whynx.formats.load.build_model")
    assert refusal(samples.model()).facts["limit"] == "nodes"


def test_long_lists_survive_and_a_cut_in_one_is_still_a_cut():
    proto = samples.model()
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("long", list(range(9000))))
    content = proto.SerializeToString()
    assert load_model(content).model.graph[0].attributes["long"].value == tuple(range(9000))
    assert refusal(content[:9000]).code.id == "W0403"
