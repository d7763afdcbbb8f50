"""The web export and the page, in headless Chromium, against Python."""

import contextlib
import functools
import http.server
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from playwright.sync_api import expect, sync_playwright
from servers import serving
from support import ROOT, demo_run

import kasr
from kasr.data import read_audio, read_source
from kasr.decoding.ctc.greedy import GreedySearch
from kasr.decoding.words import Word, subtitles
from kasr.exporting.web import RUNTIME, VERSION
from kasr.text import token_bytes

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("demo"),
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]
expect.set_options(timeout=60_000)

GRAMMAR = """language: en
intents:
  Dial:
    data:
      - sentences: ["{first} {digit} {digit} [{digit}]"]
lists:
  first: {range: {from: 0, to: 9}}
  digit: {range: {from: 0, to: 9}}
"""
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--use-fake-device-for-media-stream"),
]
RUN = """async ([folder, clips, rate, block]) => {
  const model = await (await import(`./${folder}/kasr.js`)).load(folder), found = [];
  for (const name of clips) {
    const samples = new Float32Array(await (await fetch(name)).arrayBuffer()), stream = model.stream(rate);
    for (let at = 0; block && at < samples.length; at += block) stream.feed(samples.subarray(at, at + block));
    found.push(await (block ? stream.finish() : model.transcribe(samples, rate)));
  }
  model.close();
  return found;
}"""


class Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def clips():
    return [read_audio(each.audio, 16000) for each in read_source("demo:test", "test").records]


@pytest.fixture(scope="module")
def site(tmp_path_factory, clips):
    """A folder with the demo's web exports, and its address."""
    folder, run = tmp_path_factory.mktemp("site"), demo_run(tmp_path_factory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("npm_config_cache", str(tmp_path_factory.mktemp("npm")))
        kasr.export(run, "web", out=folder / "float")
        kasr.export(run, "web", out=folder / "int8", int8=True, max_wer_increase=3)
        (folder / "dial.yaml").write_text(GRAMMAR)
        kasr.export(run, "web", out=folder / "dial", grammar=folder / "dial.yaml")
        kasr.export(ROOT / "tests/frozen/format-1/conformer-streaming/model", "web", out=folder / "streaming")
    shutil.copytree(ROOT / "web/page", folder / "source")
    (folder / "empty.html").write_text("<!doctype html><title>Empty</title>")
    pause = np.zeros(32000, np.float32)
    speech = np.concatenate([pause[:8000], clips[0], pause, clips[11], pause])
    soundfile.write(folder / "speech.wav", soxr.resample(speech, 16000, 48000), 48000)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def browser(site):
    with sync_playwright() as playwright:
        microphone = f"--use-file-for-fake-audio-capture={site[0] / 'speech.wav'}%noloop"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[*FLAGS, microphone])


@contextlib.contextmanager
def opened(browser, url, permissions=("microphone",)):
    """A page that may raise no error, and ask nothing of another host."""
    with browser.new_context(permissions=permissions) as context:
        page, errors, asked = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        context.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        yield page
        origin = "/".join(url.split("/")[:3])
        assert not errors and all(each.removeprefix("blob:").startswith((origin, "data:")) for each in asked)


def in_browser(browser, site, name, clips, rate=16000, block=0):
    names = [f"clip-{index}.f32" for index in range(len(clips))]
    for file, clip in zip(names, clips, strict=True):
        clip.astype("<f4").tofile(site[0] / file)
    with opened(browser, f"{site[1]}/empty.html") as page:
        return page.evaluate(RUN, [name, names, rate, block])


def times(words):
    return [value for each in words for value in (each["start"], each["end"])]


def photograph(page, name):
    """Checks that the page fits a phone. With KASR_SCREENSHOTS set to a folder, it keeps a picture of each width."""
    for width in (320, 1000):
        page.set_viewport_size({"width": width, "height": 520})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("KASR_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"))


@pytest.mark.parametrize("name", ["float", "int8", "dial", "streaming"])
def test_kasr_js_gives_pythons_results_whole_and_streamed(browser, site, clips, name):
    model = kasr.load(site[0] / name)
    rate = model.sample_rate
    clips = [soxr.resample(each, 16000, rate) for each in clips[: 10 if name == "streaming" else None]]
    expected = [model.transcribe(clip, rate).to_json() for clip in clips]
    assert any(each["text"] for each in expected)
    assert name != "dial" or {each["intent"] for each in expected} == {"Dial", None}
    for block in (0, 1237):
        found = in_browser(browser, site, name, clips, rate, block)
        for key in expected[0].keys() - {"words", "confidence"}:
            assert [each[key] for each in found] == [each[key] for each in expected]
        for one, other in zip(found, expected, strict=True) if name != "int8" else ():
            assert times(one["words"]) == pytest.approx(times(other["words"]), abs=0.0011)
            assert one.get("confidence", 0) == pytest.approx(other.get("confidence", 0), abs=0.002)


def test_a_long_recording_is_cut_as_in_python(browser, site, clips):
    paused = np.concatenate([np.pad(each, (0, 8000)) for each in clips[:40]])
    noisy = paused + np.random.default_rng(0).normal(0, 0.012, len(paused)).astype(np.float32)
    for clip, found in zip((paused, noisy), in_browser(browser, site, "float", [paused, noisy]), strict=True):
        expected = kasr.load(site[0] / "float").transcribe(clip, 16000).to_json()
        assert len(clip) > 60 * 16000 and found["text"] == expected["text"]
        assert times(found["words"]) == pytest.approx(times(expected["words"]), abs=0.0011)


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_the_resampler_is_close_to_soxr(browser, site, rate):
    time = np.arange(rate // 2) / rate
    samples = (np.sin(2 * np.pi * np.outer(time, [440, 3000, 0.45 * rate if rate > 16000 else 99])).mean(1)).astype("f")
    with opened(browser, f"{site[1]}/empty.html") as page:
        found = page.evaluate(
            """async ([samples, rate]) => {
              const resampler = new (await import("./float/resampler.js")).Resampler(rate, 16000), found = [];
              while (samples.length) found.push(...resampler.push(Float32Array.from(samples.splice(0, 77))));
              return [...found, ...resampler.flush()];
            }""",
            [samples.tolist(), rate],
        )
    np.testing.assert_allclose(found[200:-200], soxr.resample(samples, rate, 16000)[200:-200], atol=0.001)


def test_words_and_subtitles_are_pythons_in_any_script(browser, site):
    tokens = ["▁", "a", "▁bc", ".", "é", "你", "好", "ก", "\u0e34", "<0xE4>", "<0xB8>", "<0x96>", "<b>", "-->"]
    rng, cases, expected = np.random.default_rng(0), [], []
    for _ in range(200):
        path = [each for at in rng.integers(13, size=30) for each in ([9, 10, 11] if at == 9 else [at + 2 * (at > 9)])]
        frames = np.log(np.eye(len(tokens) + 1)[path] * 0.86 + 0.01)
        (search := GreedySearch([token_bytes(each) for each in tokens], 0.04)).feed(frames)
        cases.append(frames.tolist())
        expected.append(search.result(99).to_json())
    words = [Word(text, at * 0.7, at * 0.7 + 0.3, 1) for at, text in enumerate(["<b>&", "-->", "end.", "long" * 5] * 9)]
    with opened(browser, f"{site[1]}/empty.html") as page:
        found, files = page.evaluate(
            """async ([tokens, cases, transcript]) => {
              const [{ GreedySearch }, { tokenBytes }, { spaced, subtitles }] = await Promise.all(
                ["search", "words", "subtitles"].map((name) => import(`./float/${name}.js`)));
              const found = cases.map((frames) => {
                const search = new GreedySearch(tokens.map(tokenBytes), 0.04);
                search.feed(frames);
                return search.result(99, true);
              });
              return [found, ["srt", "vtt"].map((style) => subtitles(spaced(transcript), style))];
            }""",
            [tokens, cases, {"text": " ".join(each.word for each in words), "words": [vars(each) for each in words]}],
        )
    for one, other in zip(found, expected, strict=True):
        assert one["text"] == other["text"] and times(one["words"]) == pytest.approx(times(other["words"]), abs=0.0011)
    assert files == [subtitles(words, "srt"), subtitles(words, "vtt")]


def test_wrong_calls_are_explained(browser, site):
    with opened(browser, f"{site[1]}/empty.html") as page:
        messages = page.evaluate(
            """async () => {
              const { load } = await import("./float/kasr.js"), model = await load("float");
              const calls = [() => load("nowhere"), () => model.transcribe([0], 16000),
                () => model.transcribe(new Float32Array(9)), () => model.transcribe(Float32Array.of(3000), 16000)];
              return Promise.all(calls.map((call) => call().catch((error) => error.message)));
            }"""
        )
    for message, part in zip(messages, ["kasr.json is missing", "Float32Array", "sample rate", "32768"], strict=True):
        assert part in message


@pytest.fixture(params=["export", "server"])
def address(request, site):
    """Gives the address of the page for one of the site's models."""
    with contextlib.ExitStack() as stack:
        if request.param == "export":
            yield lambda name: f"{site[1]}/{name}/"
        else:
            yield lambda name: stack.enter_context(serving(site[0] / name)).url


def test_the_page_hears_a_microphone_by_keyboard(browser, site, clips, address, request):
    texts = [kasr.load(site[0] / "float").transcribe(clips[at], 16000).text for at in (0, 11)]
    with opened(browser, address("float")) as page:
        expect(page.get_by_role("status")).to_have_text("Ready.")
        photograph(page, f"{request.node.callspec.id}-ready")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        page.wait_for_function("() => document.getElementById('level').value > -40")
        expect(page.locator("#partial")).not_to_be_empty()
        expect(page.locator("#utterances p")).to_have_text(texts)
        photograph(page, f"{request.node.callspec.id}-listening")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("Done")
        for key in ("Tab", "Tab", *["ArrowRight"] * len(texts[0].split()), "Enter"):
            page.keyboard.press(key)
        assert page.evaluate("document.getElementById('player').currentTime") > len(clips[0]) / 16000 + 1.5


def test_the_page_takes_files_and_explains_bad_ones(browser, site, clips, address, request):
    model = kasr.load(site[0] / "dial")
    command = next(clip for clip in clips if model.transcribe(clip, 16000).intent)
    soundfile.write("a <b>.wav", command, 16000)
    Path("bad.wav").write_text("no audio")
    with opened(browser, address("dial"), permissions=()) as page:
        expect(status := page.get_by_role("status")).to_have_text("Ready.")
        page.set_input_files("#file", "a <b>.wav")
        expected = model.transcribe("a <b>.wav")
        expect(page.locator("dd")).to_have_text(["Dial", *map(str, expected.slots.values())])
        photograph(page, f"{request.node.callspec.id}-command")
        with page.expect_download() as download:
            page.get_by_role("link", name="SRT").click()
        assert download.value.path().read_text() == subtitles(expected.words, "srt")
        page.set_input_files("#file", "bad.wav")
        expect(status).to_contain_text("bad.wav: ")
        photograph(page, f"{request.node.callspec.id}-bad-file")
        page.get_by_role("button", name="Start listening").click()
        expect(status).to_contain_text("may not use the microphone")
        photograph(page, f"{request.node.callspec.id}-no-permission")


def test_a_dropped_files_html_stays_text_and_silence_is_no_speech(browser, site, clips):
    folder = shutil.copytree(site[0] / "float", site[0] / "html", dirs_exist_ok=True)
    lines = (folder / "tokens.txt").read_text().splitlines()
    (folder / "tokens.txt").write_text("▁<img/src=x/onerror=alert(1)>\n" * len(lines))
    soundfile.write("silence.wav", np.zeros(16000), 16000)
    with opened(browser, f"{site[1]}/html/") as page:
        expect(status := page.get_by_role("status")).to_have_text("Ready.")
        page.evaluate(
            """async () => {
              const dataTransfer = new DataTransfer();
              dataTransfer.items.add(new File([await (await fetch("../speech.wav")).blob()], "speech.wav"));
              document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
            }"""
        )
        expect(page.locator(".word").first).to_have_text("<img/src=x/onerror=alert(1)>")
        assert page.locator("img").count() == 0
        photograph(page, "html")
        page.set_input_files("#file", "silence.wav")
        expect(status).to_contain_text("No speech")
        photograph(page, "no-speech")


def test_the_page_shows_loading_a_missing_model_and_the_need_for_a_key(browser, site):
    with opened(browser, f"{site[1]}/empty.html") as page:
        held = []
        page.context.route("**/model.onnx*", lambda route: held.append(route))
        page.goto(f"{site[1]}/float/")
        expect(status := page.get_by_role("status")).to_contain_text("Loading")
        while not held:
            page.wait_for_timeout(50)
        photograph(page, "loading")
        held[0].fulfill(status=404)
        expect(status).to_contain_text("model.onnx is missing")
        photograph(page, "missing")
    with serving(site[0] / "float", KASR_API_KEY="dummy") as server, opened(browser, server.url) as page:
        expect(page.get_by_label("API key")).to_be_focused()
        photograph(page, "key")
        page.keyboard.type("dummy\n")
        page.get_by_role("button", name="Start listening").click()
        expect(page.get_by_role("status")).to_contain_text("Listening")


def test_the_export_is_a_model_for_python_though_its_page_is_edited(site):
    assert json.loads((ROOT / "web/package.json").read_text())["devDependencies"][RUNTIME] == VERSION
    folder = shutil.copytree(site[0] / "float", "edited")
    Path(folder, "index.html").write_text("mine")
    assert kasr.evaluate(folder, "demo:dev").wer < 0.1
