"""The words for what a cell records as remarks and problems."""

from __future__ import annotations

from onnx_matrix_schemas.cells import Cell, Remark

# Each takes its details by number. In a problem, "said" is the runtime's own message.
_WORDS = {
    "said": "{0}",
    # Problems
    "did_not_start": "it does not start, although another release does on this machine: {said}",
    "uninstallable": "it cannot be installed with the project's Python and packages: {said}",
    "fails_before_too": "it fails before this change too, so the change was not tested: {said}",
    "may_have_passed_before": "{0} fails, and may have passed before this change, since both sides run today's code. "
    "Mend it, or change the packages and models apart from the code",
    "other_device": "ran on {0}, not on {1}",
    "placement_unproven": "it ran, but nothing could prove that {0} took any of it",
    "no_node": "{0} took no node; all of them ran on {1}",
    "inner_fallback": "{0} could not compile for the {1}, and used its own CPU",
    "partial_offload": "{0} of its nodes ran on the CPU provider, and allow_partial is false",
    "on_sample": "on {0}: {said}",
    "while_timed": "after passing its check, while being timed: {said}",
    "refused_samples": "every target refuses the first samples, so check the data. On {0} the runtime said: {said}",
    "unsuited_inputs": "the generated inputs do not suit this model. Supply {0} under [[model]], with "
    'values = {{ "{1}" = ... }}, ranges, dims or inputs = "inputs.npz". The runtime said: {said}',
    "labels_unmatched": "many labels are no class that {0} gives, so accuracy cannot tell good from bad; write the "
    "labels as the model gives them, such as 0 and 1, or name another output in agreement",
    "no_logits": "generate needs logits, a score for each of the model's {2} tokens, but {0} has {1} values; "
    "export the model with its language-model head, or remove generate",
    "changed_on_disk": "{0} changed during the run, so the targets may have read different models; run again",
    "run_stopped": "the run stopped first; use --resume",
    "not_reported": "no shard or host reported this cell",
    "stale": "its model, inputs or target changed since it was run; run the whole matrix",
    # Of inputs
    "unlike_the_application": "the replay is not quite the application's session: {0}",
    "unused_key": "the samples hold {0}, which is neither an input nor an output of the model; not used",
    "unused_arrays": "{0} holds {1}, which is not among the {2}s that the model needs; not used",
    "unused_file": "{0} holds {1}, which is past the model's {2}s; not used",
    "files_left_out": "{0} of the files among the samples, such as {1}, left out: "
    "only .npz, .npy and test data sets are read",
    "columns_in_order": "{0} takes the columns in the file's order: {1}",
    "empty_rows": "{0}: rows whose cells are all empty were left out ({1}, first on line {2}). "
    "If they are samples, write NaN in them",
    "unnamed_column": "{0}: column {1} holds values but has no name, so it was left out",
    "cast": "{0} was cast from {1} to {2}",
    "nothing_quantised": "the quantiser found nothing to turn into int8, so this variant computes as the original does",
    # Of where it ran
    "simulated": "simulated on the CPU, so it is not timed",
    "not_served": "an emulated target is too slow to be served, so leaks and concurrent callers were not tried",
    "can_saturate": "its int8 weights can saturate on x86 with AVX2 and no VNNI; check that with --processor haswell",
    "emulation_budget": "emulation is slow, so only {0} samples fitted the budget; --budget SECONDS allows more",
    "nodes_on_cpu": "partial offload: {0} of its nodes ran on the CPU provider",
    "lower_precision": "the device computes float32 in {0}, so the default tolerance is that of {0}",
    "device_unproven": "{0} may move any part to the CPU, and nothing shows whether it did",
    "no_placement_profile": "the profile that shows placement failed: {0}",
    "no_optimiser": '{0} has no optimiser "{1}", so disabling it does nothing; {2}',
    # Of the check
    "stand_in": "the baseline, {0}, did not run this model; {1} stands in",
    "failed_after_others": "it failed after other models in one process ({0}), but not alone",
    "differed_after_others": "it differed after other models in one process, but not alone",
    "only_in_the_stream": "{0} shows its fault only after other samples, and not in a fresh process",
    "too_large_to_probe": "inputs past 32 MiB are not probed with other values or sizes; "
    "add an entry with smaller dims",
    "probes_over_budget": "some probes did not fit the budget of time or memory; --rigorous allows more time",
    "no_request_taken": "it took none of the requests, so its memory was not watched",
    # Of applications
    "app_failed": "it exits with {0}: {said}",
    "app_failed_early": "it exits with {0} before it loads the runtime, so check the command: {said}",
    "app_lacks_module": "it needs {0}, which the project's requirements do not install; add it to them",
    "app_crashed": "it dies of {0}{1}",
    "app_timeout": "it did not end in time{0}; if it is only slow, raise timeout under [[app]]",
    "app_flood": "it printed over 256 MiB{0}, and was stopped",
    "app_out_of_memory": "it passed memory_limit_mb{0}, and was stopped",
    "app_not_started": "{0} could not be started ({said}); add it to the project's requirements, or mend the command",
    "app_never_loaded": "it never loaded {0}, so it shows nothing of this release. It must import that, in the "
    "python that is first on its PATH, with the variables that it was given",
    "app_other_python": "it loaded {0} in another Python than this target's; have it start python by that name",
    "app_other_copy": "it loaded {0} {1} from {2}, and not this target's; take that folder off PYTHONPATH or sys.path",
    "app_installs": "it installs or removes packages, so it may not have run this release. Take that step out of the "
    "command: the project's packages are installed for it",
    "app_other_device": "none of its sessions ran on {0}; the application chooses its own providers and devices",
    "app_no_output": "it wrote no file that matches {0}; mend that entry of outputs",
    "app_own_settings": "an application makes its own sessions, so the runtime entry's settings are not used",
    "pin_overridden": "{0} asks for {1}; this release was put in its place",
    "failed_once": "it failed in one run and not in the others: {0}",
    # Of timing
    "no_profile": "no profile: {0}",
    "large_size_untimed": "{0} was not timed, since {1} failed there: {2}",
    "large_size_random": "{0} was timed, but its outputs were not compared, since the graph draws random numbers",
    "no_gpu_readings": 'GPU use and memory are left out; install onnx-matrix with its extra, as in ".[gpu]"',
    "never_idle": "its threads never went idle between turns, which may have slowed the other targets",
    "random_work": "a model that is random may do a different amount of work each time",
}


def in_words(remark: Remark, said: str | None = None) -> str:
    try:
        return _WORDS[remark.kind].format(*remark.details, said=said)
    except LookupError:  # A later release stored it.
        return ": ".join(filter(None, [remark.kind.replace("_", " "), *remark.details, said]))


def message_of(cell: Cell) -> str | None:
    return in_words(cell.problem, cell.message) if cell.problem else cell.message
