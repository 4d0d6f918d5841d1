import numpy as np
from PIL import Image, ImageDraw
from rapidocr import RapidOCR


def results():
    page = Image.new("RGB", (480, 400), "white")
    ImageDraw.Draw(page).multiline_text(
        (30, 60), "Invoice 2048\nTotal due", "black", font_size=44, spacing=40
    )
    read = RapidOCR()(np.asarray(page))
    assert read.txts == ("Invoice 2048", "Total due")
    return {"boxes": read.boxes, "scores": read.scores}
