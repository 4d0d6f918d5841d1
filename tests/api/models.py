import onnx


def parse(graph, opsets='"": 18', ir_version=10):
    header = f"<ir_version: {ir_version}, opset_import: [{opsets}]>"
    return onnx.parser.parse_model(f"{header} {graph}").SerializeToString()


SCALE = parse("""g (float[batch, 2] x, float[2] factor) => (float[batch, 2] y) <float[2] factor = {2, 3}> {
    inner = Mul(x, factor)
    y = Relu(inner)
}""")
