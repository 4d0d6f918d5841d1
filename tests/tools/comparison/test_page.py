from tests.support.peers import WEIGHTS, buried, compared, real_peer
from whynx.peers.adapters.javascript import QUIET, find_browser
from whynx.tools.comparison import render_page

MARKUP = '</title></svg><img src=x onerror="document.title=1"><script>document.title=1</script>&amp;'


def test_the_report_shows_the_fault_offline_and_names_stay_text(tmp_path):
    with real_peer("web"):  # it needs what this test needs
        from playwright.sync_api import sync_playwright
    model, feeds = buried("b = Sub(a, w)", **WEIGHTS)
    model.graph.node[6].name = MARKUP
    found = [compared(model, feeds, fault) for fault in ("sub", "none")]
    (path := tmp_path / "report.html").write_text(render_page(MARKUP, found), encoding="utf-8")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_browser(), args=QUIET)
        page, requests = browser.new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()]
        assert page.locator("img, script").count() == 0 and page.title() == f"whynx compare {MARKUP}"
        assert page.locator(".verdict").all_text_contents() == ["wrong node", "agrees"]
        assert MARKUP in page.locator("h2").first.inner_text()
        assert page.locator(".graph .op").all_text_contents() == ["Neg", "Softsign", "Sub", "Sin", "Neg"]
        assert page.locator(".culprit .op").text_content() == "Sub"
        heights = [
            dot.bounding_box()["y"] for dot in page.locator(".plot").first.locator("circle.peer").all()
        ]
        assert max(heights[6:]) < min(heights[:6])  # the error steps up at the wrong node
        assert page.locator(".values tr").count() == 1 + 24
