// trainkit.h: train neural networks on a CPU, from one header.
//
// In exactly one C or C++ file, define TRAINKIT_IMPLEMENTATION before you include it. Build with
// `cc -O2 program.c -lm -pthread`; the SIMD code is chosen at run time.
//
//     tk_context *tk = tk_create(NULL);
//     tk_trainer *trainer = tk_trainer_create(tk, &(tk_trainer_desc){
//         .model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 10, .hidden = {64}, .outputs = 10}),
//         .train = {.dataset = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 6400})},
//         .duration = "10ep",
//     });
//     tk_fit(trainer); // or your own loop: tk_zero_grad, tk_forward, a loss, tk_backward, tk_step
//     if (tk_failed(tk))
//         puts(tk_error(tk));
//     tk_destroy(tk);
//
// - A context owns everything, and serves one thread at a time. tk_release frees a part early.
// - Errors stick: after the first, calls do nothing, so check once.
// - Tensors belong to the innermost scope, so put tk_scope_begin and tk_scope_end around a step.
// - Shapes mean what they mean in PyTorch. A batch has the fields "input" and "target".
// - Arguments go: object, inputs, outputs, options. In a tk_*_desc zero means the default, and
//   NULL means all defaults. Name its fields when you fill it, since releases may add some.
// - The declarations below are the reference. Names with tk__ or TK__ are private.
//
// Switches, to be defined alike in every file that includes this one:
//
//     TRAINKIT_STATIC          keeps every function inside the including file
//     TRAINKIT_MPI             trains on all the processes that mpirun starts
//     TRAINKIT_DISTRIBUTED     the same through collectives of your own
//     TRAINKIT_NO_SIMD         plain C kernels only, with no intrinsics or assembly
//     TRAINKIT_NO_THREADS      starts no thread
//     TRAINKIT_NO_MMAP         reads the files that would be mapped
//     TRAINKIT_NO_SERVICES     no TensorBoard, MLflow, W&B, Comet, Neptune, buckets or downloads
//     TRAINKIT_NO_PRETRAINED   no Hugging Face models, LoRA, new vocabularies or task programs
//     TRAINKIT_NO_FILES        paths give errors, while memory works; implies the two above
//     TRAINKIT_NO_OS           for a bare chip: no malloc, stdio, clock, flags, files or threads
//
// This file is joined from the parts in src/ by `make`: change those, not this.
// SPDX-License-Identifier: MIT OR Unlicense

#ifndef TRAINKIT_H
#define TRAINKIT_H

#include "api/common.h"
#include "api/context.h"
#include "api/distributed.h"
#include "api/http.h"
#include "api/tensor.h"
#include "api/ops.h"
#include "api/matrix.h"
#include "api/images.h"
#include "api/norms.h"
#include "api/losses.h"
#include "api/custom.h"
#include "api/debug.h"
#include "api/module.h"
#include "api/layers.h"
#include "api/image_layers.h"
#include "api/norm_layers.h"
#include "api/group_norm.h"
#include "api/recurrent_layers.h"
#include "api/transformer.h"
#include "api/models.h"
#include "api/optimizer.h"
#include "api/data.h"
#include "api/metric.h"
#include "api/progress.h"
#include "api/generation.h"
#include "api/table.h"
#include "api/features.h"
#include "api/image_data.h"
#include "api/audio.h"
#include "api/npy.h"
#include "api/sequences.h"
#include "api/trainer.h"
#include "api/records.h"
#include "api/callback.h"
#include "api/stoppers.h"
#include "api/checkpoints.h"
#include "api/schedules.h"
#include "api/algorithms.h"
#include "api/loggers.h"
#include "api/monitors.h"
#include "api/samples.h"
#include "api/profiler.h"
#include "api/tensorboard.h"
#include "api/mlflow.h"
#include "api/offline_logs.h"
#include "api/remote.h"
#include "api/html_report.h"
#include "api/export.h"
#include "api/c_export.h"
#include "api/config.h"
#include "api/flags.h"
#include "api/tokenizers.h"
#include "api/vocabularies.h"
#include "api/text_metrics.h"
#include "api/pretrained.h"
#include "api/preprocessors.h"
#include "api/inference.h"
#include "api/answers.h"
#include "api/language_data.h"
#include "api/lora.h"
#include "api/row_labels.h"
#include "api/task_run.h"
#include "api/saved_models.h"

#endif // TRAINKIT_H

#if defined(TRAINKIT_IMPLEMENTATION) && !defined(TK__IMPLEMENTED)
#define TK__IMPLEMENTED

#include "base/effort.h"
#include "base/shelter.h"

#include "base/context.h"
#include "base/file.h"
#include "base/print.h"
#include "base/shape.h"

#include "formats/idx.h"
#include "formats/net/http.h"
#include "formats/safetensors.h"

#include "kernels/attention_backward.h"
#include "kernels/batch_norm.h"
#include "kernels/conv.h"
#include "kernels/elementwise.h"
#include "kernels/pooling.h"
#include "kernels/softmax.h"
#include "kernels/strided.h"
#include "kernels/update.h"

#include "tensor/access.h"
#include "tensor/batch.h"
#include "tensor/batch_norm.h"
#include "tensor/cast.h"
#include "tensor/conditions.h"
#include "tensor/conv.h"
#include "tensor/ctc.h"
#include "tensor/custom.h"
#include "tensor/debug.h"
#include "tensor/embedding.h"
#include "tensor/extremes.h"
#include "tensor/layer_norm.h"
#include "tensor/loss.h"
#include "tensor/matmul.h"
#include "tensor/pooling.h"
#include "tensor/rotary.h"
#include "tensor/sampling.h"
#include "tensor/slicing.h"

#include "nn/blend.h"
#include "nn/clipping.h"
#include "nn/clone.h"
#include "nn/image_layers.h"
#include "nn/metric.h"
#include "nn/metrics/classes.h"
#include "nn/metrics/entities.h"
#include "nn/metrics/ranks.h"
#include "nn/metrics/regression.h"
#include "nn/norm_layers.h"
#include "nn/optimizer.h"
#include "nn/recompute.h"
#include "nn/recurrent_layers.h"
#include "nn/sequential.h"
#include "nn/summary.h"
#include "nn/transformer.h"
#include "nn/weight_files.h"

#include "data/arrays.h"
#include "data/lines.h"
#include "data/audio_table.h"
#include "data/loader.h"
#include "data/masking.h"
#include "data/random.h"
#include "data/sample_list.h"
#include "data/table_lists.h"
#include "data/table_print.h"
#include "data/text_metrics/scores.h"
#include "data/text_metrics/sentences.h"
#include "data/tokenized_table.h"
#include "data/tokenizers/read.h"
#include "data/tokenizers/transcripts.h"
#include "data/transformed_images.h"

#include "models/ctc_decoding.h"
#include "models/export/c_files.h"
#include "models/export/onnx.h"
#include "models/gpt.h"
#include "models/inference/answers.h"
#include "models/inference/classify.h"
#include "models/inference/embed.h"
#include "models/resnet.h"
#include "models/simple.h"

#include "train/checkpoint_loading.h"
#include "train/fit.h"
#include "train/own_archive.h"
#include "train/run_files.h"

#include "callbacks/hook.h"

#include "config/all.h"
#include "config/label_lookup.h"
#include "config/load_model.h"
#include "config/pretrained/load_tokenizer.h"
#include "config/pretrained/adapters_load.h"
#include "config/pretrained/load.h"
#include "config/pretrained/preprocessors.h"
#include "config/pretrained/new_tokenizers.h"
#include "config/pretrained/save_tokenizer.h"
#include "config/save_model.h"
#include "config/tasks/classifier.h"
#include "config/tasks/files.h"
#include "config/tasks/flags.h"
#include "config/tasks/label_scores.h"
#include "config/tasks/model.h"
#include "config/tasks/speech_model.h"
#include "config/tasks/run.h"
#include "config/tasks/token_limit.h"

#include "base/shelter_end.h"
#include "base/effort_end.h"

#endif // TRAINKIT_IMPLEMENTATION
