"""Recognise the code in which a healthy rank can be still for minutes.

A write to a slow file server, an `fsync` or a compiler on another machine uses no CPU, and may show
no I/O either. Each pattern matches a frame that is written as `path:function`.
"""

from functools import lru_cache

from triage.diagnosis.state import frames
from triage.diagnosis.state.live_rank import Grace
from triage.model.facts.dump import Stack
from triage.model.facts.stack import RankStack

# Activation checkpointing has files of like names, and is no file work.
_CHECKPOINT = r"""(?x)
    torch/serialization\.py:
  | torch/distributed/checkpoint/
  | torch/jit/_(?:serialization|script)\.py:(?:save|load)$
  | -packages/(?:safetensors|torchsnapshot|huggingface_hub)/
  | lightning/.*:(?:_?save_checkpoint|_atomic_save|load_checkpoint)$
  | lightning/.*/model_checkpoint\.py:
  | (?:transformers|diffusers|peft)/.*:(?:_save_checkpoint|save_model|(?:save|from)_pretrained)$
  | accelerate/(?:checkpointing\.py:|accelerator\.py:(?:save_state|load_state|save_model)$)
  | deepspeed/runtime/(?:checkpoint_engine/|engine\.py:(?:save|load)_checkpoint$)
  | megatron/(?:core/dist_checkpointing/|(?:training/)?checkpointing\.py:)
  | torchtitan/(?:components/)?checkpoint\.py:
  | composer/utils/checkpoint\.py:
  | ray/train/.*:(?:persist_current_checkpoint|_upload_checkpoint)$"""
# A compiled model has frames of `_dynamo` and `_inductor` while it runs too, so files are listed.
_COMPILER = r"""(?x)
    torch/_dynamo/convert_frame\.py:
  | torch/_inductor/(?:compile_fx|async_compile|cpp_builder|select_algorithm|autotune_process)\.py:
  | torch/_inductor/runtime/triton_heuristics\.py:(?:precompile|autotune_to_one_config)$
  | torch/(?:export|onnx)/
  | torch/jit/_(?:trace|script)\.py:(?:trace|trace_module|script)$
  | torch/utils/(?:cpp_extension|file_baton)\.py:
  | triton/(?:compiler/compiler\.py:compile$|runtime/build\.py:)
  | deepspeed/ops/op_builder/"""
# A script that runs under a debugger always has its frames, so only the prompt counts.
_DEBUGGER = r"""(?x)
    (?:/pdb|/debugger|/pdbpp)\.py:interaction$
  | /code\.py:interact$
  | /pydevd\.py:_?do_wait_suspend$"""
# The writers of a checkpoint that is saved in the background.
_SAVING = r"""(?x)
    torch/serialization\.py:save$
  | torch/distributed/checkpoint/(?:state_dict_saver|filesystem)\.py:"""
_DATASET = r"torch/utils/data/_utils/fetch\.py:"


def grace_of(captured: RankStack) -> Grace | None:
    main, *others = captured.threads
    if grace := _of_main_thread(main):
        return grace
    saves = frames.is_blocked_in_library(main) and any(map(_is_saving, others))
    return "checkpoint" if saves else None


@lru_cache(maxsize=4096)
def _of_main_thread(stack: Stack) -> Grace | None:
    if frames.has_frame(stack, _DEBUGGER):
        return "debugger"
    if frames.has_frame(stack, _COMPILER):
        return "compiler"
    # A dataset may read each of its samples with `torch.load`.
    if frames.has_frame(stack, _CHECKPOINT) and not frames.has_frame(stack, _DATASET):
        return "checkpoint"
    return None


@lru_cache(maxsize=4096)
def _is_saving(stack: Stack) -> bool:
    return frames.has_frame(stack, _SAVING)
