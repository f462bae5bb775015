"""The page of `packrun report`, used in headless Chromium as a reader would use it."""

import json
import math
import shutil

import pytest
from harness import SOURCE_DIR, TIME_LIMIT_SECONDS
from written_results import LAUNCH_TIME, write_results

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=60_000)

SAMPLE = SOURCE_DIR / "tests" / "compatibility" / "record_v1"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, timeout=1000 * TIME_LIMIT_SECONDS)


@pytest.fixture
def report(packrun, browser):
    """Opens the report on some paths. No page may ask for another file, or log an error."""
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 900})
    page.set_default_timeout(1000 * TIME_LIMIT_SECONDS)
    url = (packrun.folder / "report.html").as_uri()
    faults = []
    page.on("pageerror", lambda event: faults.append(event))
    page.on("console", lambda message: message.type == "warning" or faults.append(message.text))
    page.on("request", lambda request: request.url == url or faults.append(request.url))

    def open_report(*paths):
        packrun("report", *paths)
        page.goto(url)
        assert not faults
        return page

    yield open_report
    page.close()
    assert not faults


def decision(time, job, action, device="node/cuda:0", predicted=math.nan, measured=math.nan):
    return {
        **{"time": LAUNCH_TIME + time, "job": job, "device": device, "action": action},
        **{"predicted_gain": predicted, "measured_gain": measured, "reason": f"why {action}"},
    }


def between(start, end, **job):
    return {"start_time": LAUNCH_TIME + start, "end_time": LAUNCH_TIME + end, **job}


@pytest.fixture
def study(packrun):
    """24 jobs, of which the last four went wrong. Jobs 0 to 19 get ever better."""
    jobs = [
        {"optimizer.lr": [1e-4, 1e-3, 1e-2][row % 3], "seed": row // 3}
        | {"model.hidden": ["[64,64]", "[128]"][row % 2]}
        | {"val_accuracy": 0.5 + row / 100, "val_loss": 2 - row / 20}
        for row in range(24)
    ]
    jobs[20] |= {"state": "diverged"}
    for row, error in [
        (21, "cannot take 5 GiB"),
        (22, "no such tensor"),
        (23, "cannot take 7 GiB"),
    ]:
        jobs[row] |= {"state": "failed", "error": error, "val_accuracy": math.nan}
    history = [
        {"job": f"job{row}", "epoch": epoch, "step": 10 * epoch, "val_accuracy": epoch * row / 100}
        for row in range(20)
        for epoch in (1, 2, 3)
    ]
    return write_results(packrun.folder / "study.h5", jobs, history=history)


def listed(page, column="id"):
    """That column of the table's current page."""
    place = page.locator("#jobs th").all_text_contents().index(column) + 1
    return page.locator(f"#jobs td:nth-child({place})").all_text_contents()


def listed_on_all_pages(page):
    ids = listed(page)
    while page.locator("#next").is_enabled():
        page.dispatch_event("#next", "click")
        ids += listed(page)
    return ids


def printed(packrun, *arguments):
    return [row["id"] for row in json.loads(packrun("results", *arguments, "--json").stdout)]


def point_at(page, section, title, x, y=None):
    """Moves the mouse to where the plot's axes put those values, and returns the tooltip."""
    canvas = page.locator(section).get_by_role("img", name=title)
    page.wait_for_function(
        "(canvas) => canvas.parentElement.chart.pen", arg=canvas.element_handle()
    )
    position, opacity = canvas.evaluate(
        """({parentElement: {chart}}, [x, y]) => {
          const at = {x: chart.x(x), y: y === null ? chart.bottom - 8 : chart.y(y)};
          return [at, chart.pen.getImageData(at.x, at.y, 1, 1).data[3]];
        }""",
        [x, y],
    )
    assert opacity > 0, "nothing is drawn there"
    canvas.hover(position=position)
    return " ".join(page.inner_text("#tooltip").split())


def test_a_search_shows_its_means_and_its_best_so_far(packrun, report, study):
    means = [2.0, 1.5, 1.75, math.nan, 1.25, math.nan]
    jobs = [
        {"search.sample": sample, "search.metric": "val_loss", "seed": seed}
        | {"val_loss": mean + seed - 0.5}
        for sample, mean in enumerate(means)
        for seed in (0, 1)
    ]
    jobs[6] |= {"val_loss": 0.1}
    jobs[7] |= {"state": "failed", "error": "it gave up"}
    for job in jobs[10:]:
        job["state"] = "pending"
    page = report(write_results(packrun.folder / "search.h5", jobs))
    assert "5 of 6 samples; best val_loss 1.2500, at 4" in page.inner_text("#search")
    assert "mean val_loss 1.7500" in point_at(page, "#search", "fit", 2, 1.75)
    point_at(page, "#search", "fit", 2.5, 1.5)  # the line of the best
    assert report(study).locator("#search").is_hidden()


def test_the_best_job_leads_and_headings_sort_as_the_command_does(packrun, report, study):
    page = report(study)
    assert "20 done 1 diverged 3 failed" in page.inner_text("#tiles")
    assert "Best val_accuracy 0.6900" in " ".join(page.inner_text("#tiles").split())
    assert listed_on_all_pages(page) == printed(packrun, study, "--best", "val_accuracy")
    for key in ("id", "-id", "optimizer.lr", "-val_accuracy", "val_accuracy", "model.hidden"):
        page.locator("#jobs th").get_by_text(key.lstrip("-"), exact=True).click()
        assert listed_on_all_pages(page) == printed(packrun, study, "--sort", key), key
    page.select_option("#metric", "val_loss")
    assert listed(page, "val_loss")[:2] == ["1.0500", "1.1000"]


def test_the_filter_takes_the_conditions_of_the_command(packrun, report, study):
    page = report(study)
    for condition in (
        *("optimizer.lr=1e-3", "val_accuracy >= 0.6", "state=failed,diverged", "error!=,seed>6"),
        *("model.hidden=[64, 64]", "error=*GiB", 'error="no such tensor"', "seed<2,state!=failed"),
    ):
        expected = printed(packrun, study, "--where", condition)
        assert expected
        page.fill("#filter", condition)
        expect(page.locator("#matches")).to_contain_text(f"{len(expected)} of 24 jobs")
        assert sorted(listed_on_all_pages(page)) == sorted(expected), condition
        page.get_by_role("button", name="Clear").click()
    page.fill("#filter", "gib optimizer.lr>1e-3")
    expect(page.locator("#matches")).to_contain_text("1 of 24 jobs")
    expect(page.locator("#curves")).to_contain_text("None of these jobs")
    page.fill("#filter", "lr=1")
    expect(page.locator("#matches")).to_contain_text("did you mean optimizer.lr?")
    assert listed(page) == ["job23"]


def test_plots_put_jobs_where_their_numbers_say(report, study):
    page = report(study)
    assert "job7 step 30 val_accuracy 0.2100" in point_at(page, "#curves", "val_accuracy", 30, 0.21)
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#detail")).to_contain_text("job7")
    page.keyboard.press("Escape")
    expect(page.locator("#detail")).to_be_hidden()
    page.select_option("#along", "epoch")
    assert "job19 epoch 2" in point_at(page, "#curves", "val_accuracy", 2, 0.38)

    titles = page.locator("#settings figcaption").all_text_contents()
    assert titles == ["model.hidden", "optimizer.lr", "seed"]
    # The highest rate is that of jobs 2, 5, ... 17, and of two that have no result.
    with pytest.raises(AssertionError, match="nothing is drawn"):
        point_at(page, "#settings", "optimizer.lr", 2.3, 0.595)
    page.fill("#filter", "state=done")
    expect(page.locator("#matches")).to_contain_text("20 of 24")
    assert "mean of 0.5950 over 6 jobs" in point_at(page, "#settings", "optimizer.lr", 2.3, 0.595)
    assert "job1 val_accuracy 0.5100" in point_at(page, "#settings", "optimizer.lr", 1, 0.51)


def test_failures_are_grouped_by_cause(report, study):
    page = report(study)
    causes = page.locator(".cause")
    assert causes.locator("h3").all_text_contents() == [
        *("2 jobs failed", "1 job failed", "1 job diverged")
    ]
    assert "All have model.hidden = [128], seed = 7." in causes.first.inner_text()
    causes.first.get_by_role("button").click()
    assert listed(page) == ["job21", "job23"]
    page.locator("#jobs tbody tr").last.click()
    assert page.inner_text("#detail pre") == "cannot take 7 GiB"


def test_the_timeline_shows_what_shared_each_gpu(packrun, report):
    day = 86_400
    jobs = [
        between(0, 10, name="long"),
        between(1, 4, name="short"),
        between(5, 8, name="short"),
        between(3, 6, name="moved", device_used="cuda:1"),
        between(day, day + 5, name="resumed"),
    ]
    decisions = [
        decision(2, "job3", "pack"),
        decision(2.5, "job3", "measure", predicted=3, measured=2),
        decision(3, "job3", "move"),
        decision(3, "job3", "start", "node/cuda:1"),
        decision(7, "job2", "measure", predicted=1.8, measured=1.8),
    ]
    path = write_results(packrun.folder / "a.h5", jobs, decisions=decisions, launches=(0, day))
    page = report(path)
    assert page.locator("#timeline figcaption").all_text_contents() == [
        *("node/cuda:05 jobs, up to 3 at once", "node/cuda:11 job, up to 1 at once")
    ]
    assert "15 s" in page.inner_text("#tiles")
    assert "ran for 10 s shared with 2 short, 1 moved" in point_at(page, "#timeline", "cuda:0", 9)
    assert "job4 started at 10 s" in point_at(page, "#timeline", "cuda:0", 12)
    assert "shared with none" in point_at(page, "#timeline", "cuda:1", 4)
    page.mouse.down()
    point_at(page, "#timeline", "cuda:1", 5)
    page.mouse.up()
    span = "({chart}) => [4, 5].map(chart.xScale.at)"
    assert page.locator("#timeline figure").first.evaluate(span) == pytest.approx([0, 1], abs=0.05)

    assert "mean error 25%" in page.inner_text("#gains")
    assert "predicted 3.00" in point_at(page, "#gains", "measured", 3, 2)


def test_users_text_stays_text(packrun, report):
    text = "</script><!--<script><img src=x onerror=console.log(1)> {{data}} \"' \\ größe \u2028"
    key = "model.<b>__proto__"
    jobs = [
        {"name": text, key: text, "seed": 2**63 - 1, "val_<i>": 1.0, "state": "done"},
        {"name": text, key: "other", "seed": 2**63 - 2, "error": text, "state": "failed"},
    ]
    page = report(write_results(packrun.folder / "a.h5", jobs, name=text))
    assert page.text_content("h1") == page.text_content(".cause pre") == text
    assert page.text_content("#provenance pre") == f"name: {text}\n"
    assert listed(page, key) == [text, "other"]
    page.fill("#filter", f"seed={2**63 - 1}")
    expect(page.locator("#matches")).to_contain_text("1 of 2 jobs")
    page.locator("#jobs tbody tr").click()
    assert page.text_content("#detail h2") == text
    assert page.locator("img, b").count() == 0


def test_merged_runs_keep_apart_one_id_on_two_inputs(packrun, report):
    for name, loss in (("old", 2.0), ("new", 1.0)):
        history = [{"job": "job0", "epoch": 1, "step": 5, "val_loss": loss}]
        write_results(packrun.folder / name, [{"inputs": name, "val_loss": loss}], history=history)
    page = report("old", "new")
    assert listed(page, "run") == ["new", "old"]
    point_at(page, "#curves", "val_loss", 5, 2)
    page.mouse.down()
    page.mouse.up()
    assert "run old" in " ".join(page.inner_text("#detail").split())


def test_long_curves_are_thinned_but_keep_their_ends_and_rare_metrics(packrun, report):
    history = [{"job": "job0", "epoch": 1, "step": step, "train_loss": 1.0} for step in range(9000)]
    history[4321]["val_loss"] = 0.5
    page = report(write_results(packrun.folder / "a.h5", [{}], history=history))
    assert "Thinned to 2000 points" in page.inner_text("#curves")
    assert "step 8,999" in point_at(page, "#curves", "train_loss", 8999, 1)
    assert "step 4,321" in point_at(page, "#curves", "val_loss", 4321, 0.5)


def test_jobs_that_diverge_flatten_no_curve_and_show_what_they_share(packrun, report):
    jobs = [
        {"optimizer.lr": (row + 1) / 700, "state": "done" if row < 15 else "diverged"}
        for row in range(21)
    ]
    history = [
        {"job": f"job{row}", "epoch": 1, "step": 1, "train_loss": row if row < 15 else 1e30}
        for row in range(21)
    ]
    page = report(write_results(packrun.folder / "a.h5", jobs, history=history))
    assert "job3 step 1" in point_at(page, "#curves", "train_loss", 1, 3)
    assert "All have optimizer.lr from 0.02286 to 0.03." in page.inner_text(".cause")
    page.locator("#jobs tbody tr").first.click()
    assert str(1 / 700) in page.inner_text("#detail")


def test_runs_with_little_to_show_say_so(packrun, report):
    page = report(SAMPLE)
    assert listed(page, "state") == ["done", "diverged", "failed", "pending"]
    page = report(write_results(packrun.folder / "a.h5", [{"state": "pending"}]))
    for absence in ("has a learning curve", "No job has started", "No job has failed"):
        assert absence in page.inner_text("main")


def test_a_real_run_fills_the_page_even_on_a_phone(packrun, report):
    run = packrun.run(SOURCE_DIR / "jobs" / "demo.yaml")
    page = report(run.directory)
    best = run.jobs.loc[run.jobs.val_accuracy.idxmax()]
    assert listed(page)[0] == best.id
    assert best.id in point_at(page, "#curves", "val_loss", int(best.steps_done), best.val_loss)
    assert "cpu6 jobs" in page.text_content("#timeline")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
