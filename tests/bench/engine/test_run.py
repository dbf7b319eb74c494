"""The runner, through the real command and through Python."""

import importlib
import io
import json
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import cloudpickle
import pandas as pd
import pytest

from cifar import write_cifar10
from gapbench.bench import Settings, estimate, run
from gapbench.bench.engine.backends import backend
from gapbench.bench.engine.columns import columns_for
from gapbench.bench.engine.workers import Job
from gapbench.bench.store.store import Store
from gapbench.reports import read_results
from gapbench.zoo.spec import parse_zoo, read_zoo
from gapbench.zoo.support.errors import InputError

FEW = ["region_count", "margin", "distance_from_init", "pacbayes_flatness", "leaf_count", "noise", "train_error"]
MEASURE = "from gapbench.measures import measure\n@measure\n"
COMMAND = [sys.executable, "-m", "gapbench.bench", "run"]


def values(out, name="tiny"):
    return read_results(Path(out) / name).table


def few(out, measures=FEW, **settings):
    return Settings(measures, out=out, **{"jobs": 1, "budget": 0.1} | settings)


def test_the_main_job(bench, zoo, tmp_path):
    first = bench("run", "--zoo", zoo, "--budget", 0.05, "--jobs", 2, OMP_NUM_THREADS="8")
    assert "tiny/networks v1" in first.stdout and "4 of 4 models fit" in first.stdout and "comes first" in first.stdout
    assert max(map(len, first.stdout.splitlines())) <= 100
    table = values(tmp_path / "runs")
    assert table.columns[:9].tolist() == [
        "model",
        "seed",
        "hp.model",
        "hp.width",
        "hp.depth",
        "hp.epochs",
        "hp.lr",
        "hp.max_depth",
        "train_error",
    ]
    assert (table.gap == table.test_error - table.train_error).all() and table.region_count.notna().all()
    assert table.leaf_count.notna().tolist() == [False] * 4 + [True] * 3
    assert '"threads":1,' in next((tmp_path / "runs/store/records").iterdir()).read_text()

    alone = run(zoo, Settings(out=tmp_path / "alone", budget=0.05, jobs=1))
    pd.testing.assert_frame_equal(values(tmp_path / "alone"), table, check_exact=True)
    assert not alone.failures

    (tmp_path / "runs").rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "moved/store/models")
    again = bench("run", "--out", "moved", "--budget", 0.05, "--zoo", zoo)
    assert "0 new models, 0 values computed" in again.stderr and again.stdout == first.stdout

    shutil.rmtree(tmp_path / "moved/store")
    scores = pd.read_csv(io.StringIO(bench("table", "--out", "moved", "--format", "csv").stdout))
    row = scores.set_index(["zoo", "measure"]).loc["tiny/networks", "region_count"]
    assert row.pearson == pytest.approx(table.region_count[:4].corr(table.gap[:4]))
    assert "Manifest" in (tmp_path / "moved/report.html").read_text("utf-8")


def test_a_plugin_is_recomputed_only_when_its_code_changes(zoo, tmp_path):
    def plugin(folder, name, constant, note=""):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "helper.py").write_text(f"CONSTANT = {constant} {note}\n")
        source = f"import helper\n{MEASURE}def {name}(model):\n    print('hello')\n    return helper.CONSTANT\n"
        (tmp_path / folder / "measures.py").write_text(source)
        return tmp_path / folder / "measures.py"

    out, plugins = tmp_path / "runs", [plugin("one", "first", 1), plugin("two", "second", 2)]
    assert run(zoo, few(out, ["margin"], plugins=plugins)).computed == 21
    plugin("one", "first", 1, "# only a comment")
    assert run(zoo, few(out, ["margin"], plugins=plugins[::-1])).computed == 0
    plugin("two", "second", 3)
    outcome = run(zoo, few(out, ["first"], plugins=plugins))
    assert (outcome.made, outcome.computed) == (0, 7)
    table = values(out)
    assert (table["first"] == 1).all() and (table["second"] == 3).all() and table.margin.notna().all()


def test_a_notebook_function_is_known_by_what_it_closes_over(zoo, tmp_path):
    def measure_times(factor):
        def scaled(model):
            return factor * len(model.x)

        return scaled

    for factor in (2, 3):
        (results,) = run(zoo, few(tmp_path / "runs", [measure_times(factor)])).results
        assert (results.table.scaled == 48 * factor).all()


def test_editing_code_that_lies_elsewhere_changes_the_key(tmp_path, monkeypatch):
    (tmp_path / "plugins").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "plugins/far.py").write_text(f"import far_helper\n{MEASURE}def far(model): ...")
    keys = set()
    for constant in (1, 22):
        (tmp_path / "far_helper.py").write_text(f"def helper(): return {constant}")
        helper = importlib.import_module("far_helper").helper

        def closure(model):
            return helper()  # noqa: B023

        keys |= {column.key for column in columns_for(Settings([closure], [tmp_path / "plugins/far.py"]))[0]}
    assert len(keys) == 4


HOSTILE = """\
import ctypes, os, pathlib, time
from gapbench.measures import Trees, measure

def is_the_stump(model):
    return model.nodes[0].node_count == 3 and not pathlib.Path(__file__).with_name("mended").exists()

@measure
def raises(model: Trees):
    return 1 / (not is_the_stump(model))

@measure
def exits(model: Trees):
    return os._exit(7) if is_the_stump(model) else 1

@measure
def crashes(model: Trees):
    return ctypes.string_at(0) if is_the_stump(model) else 1

@measure
def hangs(model: Trees):
    return time.sleep(600) if is_the_stump(model) else 1

@measure
def after(model):
    return 1
"""


@pytest.mark.slow
@pytest.mark.recovery
def test_a_failing_plugin_loses_its_own_cell_and_is_tried_again(bench, tmp_path):
    (tmp_path / "trees3.toml").write_text('data = "digits"\n[[grid]]\nmodel = "tree"\nmax_depth = [1, 2, 3]')
    (tmp_path / "hostile.py").write_text(HOSTILE)
    command = (
        "run",
        "--zoo",
        "trees3.toml",
        "--measures",
        "leaf_count",
        "--plugin",
        "hostile.py",
        "--timeout",
        4,
        "--jobs",
        1,
    )
    assert "exits failed for 1 of 3" in bench(*command, status=1).stderr
    details = read_results(tmp_path / "runs/trees3").details
    failed = details[details.status != "ok"].set_index("measure").reason
    causes = {"raises": "ZeroDivisionError", "exits": "exit status 7", "crashes": "Segmentation", "hangs": "timed out"}
    assert set(failed.index) == set(causes) and all(cause in failed[name] for name, cause in causes.items())
    (tmp_path / "mended").touch()
    assert "0 new models, 4 values computed" in bench(*command).stderr


@pytest.mark.slow
@pytest.mark.recovery
def test_a_plugin_that_runs_out_of_memory_gets_a_new_process(tmp_path):
    (tmp_path / "z.toml").write_text('data = "digits"\n[[grid]]\nmodel = "tree"\nmax_depth = 1')
    sources = {"before": "return os.getpid()", "greedy": "raise MemoryError", "after": "return os.getpid()"}
    plugin = "import os\n" + "".join(f"{MEASURE}def {name}(model): {body}\n" for name, body in sources.items())
    (tmp_path / "mine.py").write_text(plugin)
    outcome = run(tmp_path / "z.toml", few(tmp_path / "runs", ["margin"], plugins=[tmp_path / "mine.py"]))
    row = outcome.results[0].table.iloc[0]
    assert outcome.failures == ["z: greedy failed for 1 of 1: MemoryError:"] and 0 < row.before != row.after > 0


def test_a_model_that_diverges_is_recorded_and_any_classifier_is_refitted(tmp_path, in_process):
    spec = 'data = "digits"\n[[grid]]\nmodel = "mlp"\ntrain_size = 64\nepochs = 9\nlr = [0.1, 1e9]\nkeep_epochs = [0]\n'
    (tmp_path / "mixed.toml").write_text(
        spec + '[[grid]]\nmodel = "sklearn.neighbors.KNeighborsClassifier"\nn_neighbors = 1\ntrain_size = 64'
    )
    outcome = run(tmp_path / "mixed.toml", few(tmp_path / "runs", ["region_count", "training_steps"]))
    (results,) = outcome.results
    assert results.models.status.tolist() == ["ok", "ok", "ok", "diverged", "ok"] and not outcome.failures
    assert results.table.region_count.notna().tolist() == [True, True, True, False, True]
    assert estimate(tmp_path / "mixed.toml", few(tmp_path / "new")).seconds["mixed"] > 0
    assert results.table.training_steps[:3].tolist() == [0, 9, 0] and results.table.train_error[4] == 0


def test_damaged_files_are_made_again(zoo, tmp_path, in_process):
    out = tmp_path / "runs"
    run(zoo, few(out))
    whole, generator = values(out), random.Random(0)
    for path in sorted(path for path in out.rglob("*") if path.is_file()):
        content = bytearray(path.read_bytes() or b" ")
        content[generator.randrange(len(content))] ^= 1
        path.write_bytes(content[: generator.randrange(len(content) // 2, len(content) + 1)])
    assert run(zoo, few(out)).made > 0
    pd.testing.assert_frame_equal(values(out), whole, check_exact=True)


def test_a_full_disk_loses_nothing_that_was_finished(zoo, tmp_path, monkeypatch, in_process):
    add, room = Store.put, iter(range(20))

    def add_until_full(store, model, record):
        if next(room, None) is None:
            with (store.root / "records" / f"{model}.jsonl").open("ab") as file:
                file.write(b"\n0123")
            raise OSError(28, "No space left on device")
        add(store, model, record)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Store, "put", add_until_full)
        run(zoo, few(tmp_path / "runs"))
    resumed = run(zoo, few(tmp_path / "runs"))
    assert (resumed.made, resumed.computed, resumed.failures) == (0, 7 * len(FEW) - 9, [])


def test_a_worker_whose_parent_no_longer_reads_ends_quietly():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "gapbench.bench.engine.worker"], **pipes) as worker:
        worker.stdout.close()
        pickle.dump(((), pickle.dumps([]), cloudpickle.dumps(lambda *_: iter([1])), {}, 0), worker.stdin)
        worker.stdin.flush()
        assert (worker.stderr.read(), worker.wait()) == (b"", 0)


def children_of(pid):
    return [child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()]


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


@pytest.mark.slow
@pytest.mark.recovery
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_interrupted_killed_and_simultaneous_runs_end_the_same(zoo, tmp_path, in_process):
    command = [*COMMAND, "--zoo", zoo, "--budget", "0.1", "--jobs", "1", "--out", tmp_path / "runs"]

    def facts():
        return sum(path.read_bytes().count(b"\n") for path in tmp_path.glob("runs/store/records/*"))

    for interruption, after in ((signal.SIGINT, 2), (signal.SIGKILL, 100)):
        process = subprocess.Popen(
            command,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        wait_until(lambda after=after: facts() >= after)
        workers = children_of(process.pid)
        process.send_signal(interruption)
        assert b"Traceback" not in process.communicate(timeout=30)[1] and process.returncode
        wait_until(lambda workers=workers: workers and all(map(is_gone, workers)))
    both = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) for _ in range(2)]
    assert sum(b"0 new models, 0 values" in process.communicate()[1] for process in both) == 1
    assert [process.returncode for process in both] == [0, 0]
    run(zoo, few(tmp_path / "calm"))
    calm = values(tmp_path / "calm")
    pd.testing.assert_frame_equal(values(tmp_path / "runs")[calm.columns], calm, check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("half", range(2))
def test_fifty_kills(tmp_path, half):
    def start(out):
        command = [*COMMAND, "--zoo", "smoke", "--jobs", "1", "--out", tmp_path / out]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    began = time.monotonic()
    assert start("calm").wait() == 0
    length, generator, killed = time.monotonic() - began, random.Random(half), 0
    while killed < 25:
        process = start("runs")
        time.sleep(generator.uniform(0, length))
        process.kill()
        killed += process.wait() != 0
        assert start("runs").wait() == 0
        assert (tmp_path / "runs/smoke/results.csv").read_bytes() == (tmp_path / "calm/smoke/results.csv").read_bytes()
        shutil.rmtree(tmp_path / "runs")


def test_a_dry_run_counts_the_work_and_writes_nothing(zoo, tmp_path):
    row = estimate(zoo, few(tmp_path / "runs")).loc["tiny"]
    assert (row.models, row.to_train, row["values"]) == (7, 7, 7 * len(FEW)) and row.seconds > 0
    assert row.bytes > 4 * 2 * 2 * (64 * 16 + 64 * 32) and not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"zoos": "resnett"}, "Did you mean 'resnet'"),
        ({"measures": ["margn"]}, "Did you mean 'margin'"),
        ({"plugins": ["absent.py"]}, "no such file"),
        ({"plugins": ["broken.py"]}, "broken.py failed to import: ModuleNotFoundError"),
        ({"plugins": ["empty.py"]}, "defines no measure"),
        ({"jobs": 0}, "jobs must be positive"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_wrong_calls_are_refused_before_any_work(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("broken.py").write_text("import no_such_module")
    Path("empty.py").touch()
    arguments = dict(arguments)
    with pytest.raises(InputError, match=message):
        run(arguments.pop("zoos", "smoke"), Settings(**arguments))
    assert not list(tmp_path.glob("runs/store/records/*"))


@pytest.mark.slow
@pytest.mark.recovery
def test_a_dask_cluster_that_loses_a_worker_gives_the_local_results(zoo, tmp_path):
    distributed = pytest.importorskip("distributed")
    plugin = tmp_path / "home" / "mine.py"
    plugin.parent.mkdir()
    plugin.with_name("sibling.py").write_text("OFFSET = 5")
    source = f"import sibling, time\n{MEASURE}def slow(model):\n    time.sleep(0.3)\n    return sibling.OFFSET"
    plugin.write_text(source)
    run(zoo, few(tmp_path / "local", plugins=[plugin]))
    address_file, processes = tmp_path / "scheduler.json", []

    def start(folder, *arguments):
        (tmp_path / folder).mkdir()
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            "--scheduler-file",
            address_file,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
        ]
        processes.append(
            subprocess.Popen(
                [*command, "--dashboard-address", "127.0.0.1:0"], cwd=tmp_path / folder, stderr=subprocess.DEVNULL
            )
        )

    try:
        start("scheduler", "scheduler", "--port", "0")
        for folder in "ab":
            start(folder, "worker", "--nthreads", "1", "--no-nanny")
        with distributed.Client(scheduler_file=address_file, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
            address = client.scheduler.address
        command = [
            *COMMAND,
            "--zoo",
            zoo,
            "--measures",
            ",".join(FEW),
            "--budget",
            "0.1",
            "--plugin",
            plugin,
            "--scheduler",
            address,
        ]
        processes.append(driver := subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL))
        wait_until(lambda: any(tmp_path.glob("runs/store/records/*")))
        shutil.rmtree(plugin.parent)  # from here on, the plugin can reach a worker only inside a job
        wait_until(lambda: any(b'"slow"' in path.read_bytes() for path in tmp_path.glob("runs/store/records/*")))
        assert driver.poll() is None
        os.kill(processes[1].pid, signal.SIGKILL)
        assert driver.wait(120) == 0
    finally:
        for process in processes:
            process.kill()
            process.wait()
    pd.testing.assert_frame_equal(values(tmp_path / "runs"), values(tmp_path / "local"), check_exact=True)
    assert not list(tmp_path.glob("[ab]/runs"))


@pytest.mark.slow
@pytest.mark.recovery
def test_a_dask_cluster_that_dies_gets_a_sentence_for_each_loss(tmp_path):
    pytest.importorskip("distributed")
    (tmp_path / "z.toml").write_text('data = "digits"\n[[grid]]\nmodel = "tree"\nmax_depth = [1, 2, 3]')
    (tmp_path / "mine.py").write_text(f"import time\n{MEASURE}def waits(model): time.sleep(60)")
    address_file, log = tmp_path / "scheduler.json", tmp_path / "log"

    def start(*arguments):
        where = ["--scheduler-file", address_file, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        return subprocess.Popen([sys.executable, "-m", "dask", *arguments, *where], stderr=subprocess.DEVNULL)

    processes = [start("scheduler", "--port", "0"), start("worker", "--nthreads", "1", "--no-nanny")]
    try:
        wait_until(lambda: address_file.exists() and address_file.read_text().endswith("}"))
        address = json.loads(address_file.read_text())["address"]
        command = [*COMMAND, "--zoo", "z.toml", "--measures", "margin", "--plugin", "mine.py", "--scheduler", address]
        with log.open("w") as errors:
            processes.append(subprocess.Popen(command, cwd=tmp_path, stderr=errors))
        wait_until(lambda: "training: 3 models" in log.read_text())
        said = log.read_text().count("No Dask worker is connected")
        processes[1].kill()
        wait_until(lambda: log.read_text().count("No Dask worker is connected") > said)
        processes[0].kill()
        assert processes[2].wait(90) == 1
    finally:
        for process in processes:
            process.kill()
            process.wait()
    lines = log.read_text().splitlines()
    assert "the Dask scheduler no longer answers" in lines[-1] and len(lines) < 6, lines


def test_a_dask_cluster_that_starts_with_one_thread_and_grows_is_used_in_full(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "input").write_text("sent")

    def task(first_step, inputs):
        start = time.time()
        time.sleep(0.4)
        yield start, time.time(), os.getppid(), inputs["p"].read_text(), str(inputs["p"])

    job, done = Job(files=pickle.dumps([]), task=cloudpickle.dumps(task), inputs={"p": tmp_path / "input"}), []
    settings = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster:

        def most_at_once():
            return max((sum(start <= one[0] < end for start, end, *_ in done) for one in done), default=0)

        def jobs():
            for number in range(300):
                if number == 3:
                    cluster.scale(4)
                if most_at_once() < 4:
                    yield job, lambda _, outcome: done.append(outcome)

        with backend(Settings(scheduler=cluster.scheduler_address)) as run_jobs:
            run_jobs(jobs())
    _, _, parents, contents, paths = zip(*done, strict=True)
    assert most_at_once() == len(set(parents)) == 4 and os.getpid() not in parents
    assert set(contents) == {"sent"} and str(tmp_path / "input") not in paths


@pytest.mark.slow
def test_every_paper_architecture_trains_and_is_measured_on_cifars_layout(tmp_path):
    write_cifar10(tmp_path)
    paper = read_zoo("paper_cifar10").source
    grid = paper["grid"][0] | {
        "epochs": 2,
        "lr": 0.001,
        "batch_size": 20,
        "weight_decay": 1e-5,
        "seeds": 1,
        "crop": 4,
        "flip": True,
    }
    spec = parse_zoo(paper | {"data": {"name": "cifar10", "root": str(tmp_path)}, "grid": [grid]})
    names = ["region_count", "margin", "frobenius_norm", "log_spectral_product", "geometric_complexity", "cdnv"]
    outcome = run(spec, few(tmp_path / "runs", names, budget=0.004, jobs=2))
    assert not outcome.failures and outcome.results[0].table[names[:5]].notna().sum().tolist() == [8] * 5
