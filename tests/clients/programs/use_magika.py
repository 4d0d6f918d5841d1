import inspect
import json

from magika import Magika


def results():
    contents = [
        inspect.getsource(json.decoder),
        json.dumps({"rows": list(range(300))}),
        "a,b,c\n" + "1,2,3\n" * 80,
    ]
    found = [Magika().identify_bytes(content.encode()) for content in contents]
    assert found[0].output.label == "python"
    return {"labels": [str(item.output.label) for item in found], "scores": [item.score for item in found]}
