"""What TensorFlow would do on GPUs, as far as a CPU can show it."""

from types import SimpleNamespace

import pytest
import tensorflow as tf
from gpu_placement import Placement, gpu_kernels
from support import ROOT, TINY_CONFORMER, assert_same_weights, fit, stop_at, write_recipe

import kasr
from kasr.errors import UsageError
from kasr.nn.network import get_weights
from kasr.recipe import Train, yaml12
from kasr.recipe.cluster import Cluster
from kasr.testing import write_tones
from kasr.training.tensorflow import devices

needs_kernels = pytest.mark.skipif(not gpu_kernels(), reason="this TensorFlow has no kernels for GPUs")
SGD = {"train.optimizer": "sgd", "train.learning_rate": 0.05}


@pytest.fixture
def gpu_operations(monkeypatch):
    monkeypatch.setattr("kasr.nn.backend.has_cpu_kernels", lambda: False)


def operations(model, name):
    graph = model.updater.device_step.graphs[name].graph.as_graph_def()
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


@needs_kernels
def test_the_audit_sees_a_missing_kernel_and_a_wait():
    def slow(x):
        words = tf.split(tf.bitcast(x * 2, tf.uint32), [1, -1])
        return words, tf.zeros(tf.reduce_prod(tf.shape(x)))

    found = Placement(tf.function(slow, autograph=False).get_concrete_function(tf.TensorSpec((None,))).graph)
    assert found.on_cpu["SplitV"] == 1
    assert found.copies.total() == 2


@pytest.mark.slow
@needs_kernels
@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_the_librispeech_step_has_gpu_kernels_and_few_copies_to_the_host(tmp_path, tones, gpu_operations, precision):
    full = yaml12.parse((ROOT / "recipes" / "librispeech_conformer.yaml").read_text(), "")
    model = full["model"] | TINY_CONFORMER | {"blocks": 2}
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=model, augment=full["augment"])
    accumulate = full["train"]["accumulate"]
    job = kasr.build(recipe, {"train.precision": precision, "train.accumulate": accumulate, "train.max_steps": 1})
    job.model.updater.loss_scale = 1.0
    job.model.fit(**job.fit_args, verbose=0)
    graphs = {name: each.graph for name, each in job.model.updater.device_step.graphs.items()}
    assert graphs.keys() == {"_differentiate", "_merge", "_reduce_and_check", "_update"}
    found = Placement(*graphs.values(), *[graphs["_differentiate"]] * (accumulate - 1))
    assert not +found.on_cpu
    results = 2  # the verdict with the losses, and the learning rate with the weights' norm
    assert found.copies.total() + results <= 10, found.copies


def test_the_operations_for_gpus_make_the_same_update(tmp_path, tones, monkeypatch):
    recipe = write_recipe(tmp_path / "r.yaml", tones, model=TINY_CONFORMER)
    on_cpu, _ = fit(recipe, SGD | {"train.max_steps": 2})
    monkeypatch.setattr("kasr.nn.backend.has_cpu_kernels", lambda: False)
    on_gpu, _ = fit(recipe, SGD | {"train.max_steps": 2})
    assert "CTCLoss" in {node.op for node in operations(on_cpu, "_differentiate")}
    assert "CTCLoss" not in {node.op for node in operations(on_gpu, "_differentiate")}
    assert_same_weights(get_weights(on_gpu.network), get_weights(on_cpu.network), atol=1e-5)


def test_replicas_exchange_gradients_once_an_update_and_never_weights(recipe, monkeypatch):
    sums, all_reduce = [], tf.distribute.ReplicaContext.all_reduce

    def counted(context, kind, value, options=None):
        sums.append(sum(each.shape.num_elements() for each in tf.nest.flatten(value)))
        return all_reduce(context, kind, value, options)

    monkeypatch.setattr(tf.distribute.ReplicaContext, "all_reduce", counted)
    model, _ = fit(recipe, {"train.devices": 2, "train.accumulate": 3, "train.max_steps": 1})
    # On each replica: the five sums of the logs, batch norm's three forwards and backwards, and the gradient.
    assert sorted(sums) == [5] * 2 + [3 * 12] * 4 + [model.network.parameters] * 2
    nodes = {node.name: node for node in operations(model, "_update")}
    updates = [node for node in nodes.values() if node.op == "ResourceApplyAdam"]
    assert len(updates) == 2 * len(model.trainable_weights)
    assert {nodes[node.input[9]].device == node.device for node in updates} == {True}  # each its own gradient
    assert not any(node.op == "ConcatV2" for node in nodes.values())


def test_each_device_gets_a_whole_batch_and_a_resumed_run_keeps_it(recipe):
    options = {"train.batch_per_device": True, "train.batch_size": 2, "train.accumulate": 3, "train.devices": "auto"}
    one, two = (kasr.build(recipe, options | {"train.devices": n}).model.loader.recipe.train for n in (1, 2))
    assert [(each.batch_size, each.accumulate) for each in (one, two)] == [(2, 3), (4, 2)]
    run = kasr.build(recipe, options, out="run").fit([stop_at(1)])
    run.update(batch_devices=2)  # as if it had begun on two
    assert kasr.build(recipe, options, out="run").model.loader.recipe.train.batch_size == 4


def test_the_largest_batch_is_tried_first_on_a_gpu_and_changes_nothing(tmp_path):
    manifest = write_tones(tmp_path, ["a", "b", "c", "ab", "bc", "abcabcabc"])
    recipe = write_recipe(tmp_path / "r.yaml", manifest)
    overrides = {"train.order": "shortest_first", "train.batch_size": 1}
    job, widths = kasr.build(recipe, overrides), []
    job.devices.accelerated, step = True, job.model.updater.device_step
    accumulate = step.accumulate

    def watched(totals, shares, *rest):
        widths.append(shares[0]["inputs"].shape[1])
        return accumulate(totals, shares, *rest)

    step.accumulate = watched
    job.model.fit(**job.fit_args, verbose=0)
    assert widths == [max(widths), *sorted(widths[1:])]
    assert len(widths) == 7
    assert_same_weights(get_weights(job.model.network), get_weights(fit(recipe, overrides)[0].network))


@pytest.fixture
def cards(monkeypatch):
    """TensorFlow's configuration with stand-ins for GPUs, which are their compute capabilities."""
    seen = SimpleNamespace(cards=[], visible=None, threads=None)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: seen.cards)
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda chosen, kind: setattr(seen, "visible", chosen))
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda card: {"compute_capability": card})
    monkeypatch.setattr(devices, "limit_op_threads", lambda count: setattr(seen, "threads", count))
    monkeypatch.setattr(devices, "_strategy", lambda *_: tf.distribute.OneDeviceStrategy("CPU:0"))
    return seen


@pytest.mark.parametrize(
    ("found", "precision"),
    [([], "float32"), ([(6, 1)], "float32"), ([(7, 5), (8, 6)], "mixed_float16"), ([(9, 0)], "mixed_bfloat16")],
)
def test_precision_and_threads_follow_the_cards(cards, found, precision):
    cards.cards = found
    opened = devices.TensorFlowDevices(Train(op_threads=1), Cluster())
    assert (opened.precision("auto"), opened.precision("float32")) == (precision, "float32")
    assert cards.threads == (None if found else 1)


def test_cards_that_are_not_chosen_are_hidden_and_a_new_one_is_named(cards, capsys):
    cards.cards = [(8, 0), (12, 0)]
    devices.TensorFlowDevices(Train(devices=1), Cluster())
    assert (cards.visible, capsys.readouterr().err) == ([(8, 0)], "")
    devices.TensorFlowDevices(Train(), Cluster())
    assert "no machine code for this GPU" in capsys.readouterr().err
    with pytest.raises(UsageError, match="3 were asked for, and there are 2 GPUs"):
        devices.TensorFlowDevices(Train(devices=3), Cluster())


@pytest.mark.parametrize(("nccl", "expected"), [(True, "NCCL"), (False, "AUTO")])
def test_workers_with_gpus_use_nccl(monkeypatch, nccl, expected):
    monkeypatch.setattr(devices, "_require_free", lambda address: None)
    monkeypatch.setattr(
        tf.distribute, "MultiWorkerMirroredStrategy", lambda communication_options: communication_options
    )
    options = devices.join.__wrapped__(Cluster(("localhost:1", "localhost:2")), nccl)
    assert options.implementation.name == expected


def test_recipes_for_gpus_size_their_batches_and_precision_to_them():
    texts = [text for path in (ROOT / "recipes").glob("*.yaml") if "for a GPU" in (text := path.read_text())]
    sections = [Train(**yaml12.parse(text, "")["train"]) for text in texts]
    assert [(each.precision, each.batch_per_device) for each in sections] == [("auto", True)] * 7
