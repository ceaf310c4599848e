"""The public names and their signatures, which later releases must keep."""

import ast
import importlib.util
import inspect
import operator
import sys

import pytest

import ezpz
import torch_dist_utils
from support import ROOT, run

GRID = """tensor_parallel_size=1, pipeline_parallel_size=1, context_parallel_size=1,
    tensor_parallel_backend=None, pipeline_parallel_backend=None, context_parallel_backend=None,
    data_parallel_backend=None"""
BATCH = """gradient_accumulation_steps=1, gradient_clipping="auto", steps_per_print=10,
    train_batch_size="auto", train_micro_batch_size_per_gpu="auto", wall_clock_breakdown=False"""
SECTIONS = "fp16=None, flops_profiler=None, optimizer=None, scheduler=None, zero_optimization=None"
ZERO = """stage=0, allgather_partitions=None, allgather_bucket_size=500000000, overlap_comm=None,
    reduce_scatter=True, reduce_bucket_size=500000000, contiguous_gradients=None,
    offload_param=None, offload_optimizer=None, stage3_max_live_parameters=1000000000,
    stage3_max_reuse_distance=1000000000, stage3_prefetch_bucket_size=500000000,
    stage3_param_persistence_threshold=1000000, sub_group_size=None, elastic_checkpoint=None,
    stage3_gather_16bit_weights_on_model_save=None, ignore_unused_parameters=None,
    round_robin_gradients=None, zero_hpz_partition_size=None, zero_quantized_weights=None,
    zero_quantized_gradients=None, log_trace_cache_warnings=None"""

# One signature after each semicolon. A closing `...` stands for further optional parameters.
TOP_LEVEL = f"""
setup_torch(port=None, seed=None, timeout=None, verbose=False, *, {GRID}, device_id=None,
    backend=None);
setup(framework="pytorch", backend="DDP", port=None, seed=None, precision=None, ngpus=None);
get_rank(); get_local_rank(); get_world_size(*, total=False, in_use=False); get_node_index();
get_torch_device_type(device_type=None); get_torch_backend(); synchronize(device=None); cleanup();
get_torch_device(*, device_type=None, as_torch_device=None); seed_everything(seed);
wrap_model(model, use_fsdp=None, dtype=None, device_mesh=None, reshard_after_forward=True,
    device_id=None);
wrap_model_for_ddp(model); init_device_mesh_safe(device_type, mesh_shape, *, mesh_dim_names=None);
barrier(group=None, implementation=None); broadcast(obj, root=0);
all_reduce(obj, op=None, implementation=None);
get_logger(name=None, level=None, rank_zero_only=True, rank=None, colored_logs=True);
timeitlogit(rank=None, record=True, verbose=False, prefix=None); verify_wandb();
setup_wandb(project_name=None, entity=None, config=None, outdir=None, **kwargs);
get_hostname(); get_machine(hostname=None); get_scheduler(); get_num_nodes(hostfile=None);
get_gpus_per_node(); query_environment(); print_dist_setup(hostfile=None, display=True);
get_dist_info(verbose=None, hostfile=None); load_ds_config(fpath=None);
get_memory_metrics(device=None, *, reset_peak=True, prefix=""); time_left();
should_stop(margin=60.0);
History(keys=None, *, report_dir=None, report_enabled=True, jsonl_path=None, jsonl_overwrite=False,
    distributed_history=True, project_name=None, backends=None, config=None, outdir=None,
    tracker=None)
"""
UTILS = f"""
format_pair(k, v, precision=6); summarize_dict(d, precision=6, keys_to_skip=None);
get_timestamp(fstr=None); grab_tensor(x, force=False); get_max_memory_allocated(device);
get_max_memory_reserved(device);
model_summary(model, verbose=False, depth=1, input_size=None); breakpoint(rank=0);
DummyTqdmFile(file); get_bf16_config_json(enabled=True); get_fp16_config_json(enabled=True);
get_flops_profiler_config_json(enabled=True, profile_step=1, module_depth=-1, top_modules=1,
    detailed=True);
get_deepspeed_adamw_optimizer_config_json(auto_config=True);
get_deepspeed_warmup_decay_scheduler_config_json(auto_config=True);
get_deepspeed_zero_config_json(zero_config); ZeroConfig({ZERO});
write_generic_deepspeed_config({BATCH}, wandb=None, bf16=None, {SECTIONS});
get_deepspeed_config_json(auto_config=True, {BATCH}, wandb=True, bf16=True, {SECTIONS}, {ZERO},
    save_config=True, output_file=None, output_dir=None);
write_deepspeed_zero12_auto_config(zero_stage=1, output_dir=None);
write_deepspeed_zero3_auto_config(zero_stage=3, output_dir=None)
"""
TORCH_DIST_UTILS = r"""
init_distributed(); cleanup_distributed(); get_local_group(); get_device();
do_in_order(group=None); do_in_local_order(); on_rank_0(group=None); on_local_rank_0();
print0(*args, sep=" ", end="\n", file=None, flush=False);
printl0(*args, sep=" ", end="\n", file=None, flush=False);
all_gather_object(obj, group=None); gather_object(obj, dst=0, group=None);
broadcast_object(obj=None, src=0, group=None); scatter_objects(objs=None, src=0, group=None);
all_gather_into_new(tensor, group=None); broadcast_tensors(tensors, src=0, group=None)
"""
GRID_GETTERS = "".join(
    f"tp.get_{dimension}_parallel_{what}();"
    for dimension in ("tensor", "pipeline", "context", "data")
    for what in ("group", "rank", "ranks", "world_size")
)
SUBMODULES = f"""
tp.initialize_tensor_parallel({GRID}, timeout=None); {GRID_GETTERS} tp.get_device_mesh();
tp.get_tensor_parallel_src_rank(); tp.tensor_parallel_is_initialized();
tp.destroy_tensor_parallel(); dist.get_device(as_torch_device=False); configs.ZeroConfig({ZERO});
profile.get_context_manager(rank=None, outdir=None, strict=True, ...);
history.History.update(self, metrics, precision=6, use_wandb=None, commit=True, summarize=True,
    step=None);
history.History.finalize(self, outdir=None, run_name=None, dataset_fname=None, num_chains=128,
    warmup=0.0, verbose=False, save=True, plot=True, ...);
data.distributed.TPBroadcastDataLoader(dl, tp_group);
data.hf.DataParallelIterableDataset(dataset);
data.hf.load_hf_texts(dataset_name, split, text_column, limit);
data.hf.get_hf_datasets(data_args, tokenizer_name, model_name_or_path, cache_dir=None, token=None,
    trust_remote_code=False, do_train=False, use_fast_tokenizer=True, revision="main");
data.text.ConstantLengthDataset(tokenizer, dataset, seq_length=1024, num_of_sequences=1024,
    chars_per_token=3.6);
data.llama.LlamaDataLoader(dataset_repo, tokenizer_name="hf-internal-testing/llama-tokenizer",
    max_length=512, batch_size=8, shuffle=True, num_workers=2, split="train");
data.vision.FakeImageDataset(size, dtype=None);
data.vision.get_mnist(train_batch_size=128, test_batch_size=128, num_replicas=None, rank=None,
    outdir=None, num_workers=1, download=True, pin_memory=True)
"""
CLASSES = ("DistributedPdb", "ForkedPdb", "PeerFailed")


def signatures(*tables):
    entries = " ".join(";".join(tables).split()).split(";")
    return dict(entry.strip().removesuffix(")").split("(", 1) for entry in entries)


SIGNATURES = signatures(TOP_LEVEL, UTILS, TORCH_DIST_UTILS, SUBMODULES)


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, repr(each.default)) for each in found]


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    signature = SIGNATURES[name]
    expected = parameters(eval(f"lambda {signature.removesuffix(', ...')}: None"))
    actual = parameters(operator.attrgetter(name)(ezpz))
    assert actual[: len(expected) if signature.endswith("...") else None] == expected
    for _, kind, default in actual[len(expected) :]:
        assert kind is inspect.Parameter.VAR_KEYWORD or default != repr(inspect.Parameter.empty)


def test_every_exported_name_is_held_here_and_documented():
    assert sorted(ezpz.__all__) == sorted(
        [*signatures(TOP_LEVEL, UTILS, TORCH_DIST_UTILS), *CLASSES]
    )
    manual = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in ezpz.__all__ if f"`{name}" not in manual] == []


def test_every_spelling_is_the_same_object():
    for module, names in [
        (ezpz.distributed, ezpz.__all__),
        (ezpz.dist, set(ezpz.__all__) - {"get_device"}),
        (ezpz.utils, [*signatures(UTILS), "DistributedPdb", "ForkedPdb"]),
        (torch_dist_utils, signatures(TORCH_DIST_UTILS)),
        (ezpz.log, ["get_logger"]),
        (ezpz.history, ["History"]),
    ]:
        for name in names:
            assert getattr(module, name) is getattr(ezpz, name), (module, name)
        assert not hasattr(module, "get_rnak")
    assert ezpz.configs.HfDataTrainingArguments().validation_split_percentage == 5
    assert {"setup_torch", "tp"} <= set(dir(ezpz))


@pytest.mark.parametrize("name", ["jobs", "pbs", "utils.tar_env", "typo"])
def test_a_program_can_ask_whether_a_module_of_the_older_ezpz_is_there(name):
    assert importlib.util.find_spec(f"ezpz.{name}") is None


def test_the_import_loads_nothing_else_and_light_names_load_no_torch(tmp_path):
    program = """
import sys
before = set(sys.modules)
import ezpz
print(sorted(set(sys.modules) - before))
ezpz.get_rank(), ezpz.dist.get_local_rank(), ezpz.distributed.get_world_size(), ezpz.time_left()
ezpz.get_logger("a"), ezpz.get_timestamp(), ezpz.summarize_dict({"a": 0.5}), ezpz.get_hostname()
ezpz.configs.ZeroConfig(), ezpz.profile.get_context_manager(), ezpz.timeitlogit(), ezpz.get_machine
print(sorted({"torch", "numpy", "yaml", "wandb", "tqdm", "typer"} & set(sys.modules)))
"""
    lines = run([sys.executable, "-c", program], tmp_path).stdout.splitlines()
    assert list(map(ast.literal_eval, lines)) == [["ezpz"], []]


def test_a_type_checker_sees_the_lazy_names(tmp_path):
    names = [f"ezpz.{name}" for name in [*ezpz.__all__, *signatures(SUBMODULES)]]
    names += ["ezpz.dist.setup_torch", "ezpz.distributed.get_rank", "torch_dist_utils.print0"]
    lines = ["import ezpz, torch_dist_utils", *(f"reveal_type({name})" for name in names)]
    (tmp_path / "user.py").write_text("\n".join([*lines, "ezpz.get_rnak"]))
    # Without site-packages, mypy does not spend a minute on torch.
    flags = ["--no-site-packages", "--follow-imports=silent", "--no-implicit-reexport"]
    command = [sys.executable, "-m", "mypy", *flags, "user.py"]
    report = run(command, tmp_path, {"MYPYPATH": ROOT / "src"}, check=False).stdout
    errors = [line for line in report.splitlines() if ": error:" in line]
    assert len(errors) == 1 and "get_rnak" in errors[0], report
    assert report.count('Revealed type is "def ') == len(names), report
