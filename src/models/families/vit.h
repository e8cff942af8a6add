// ViT: a pre-norm transformer over the patches of an image, after a class token.
#pragma once

#include "models/families/blocks.h"
#include "models/families/heads.h"
#include "nn/image_layers.h"

typedef struct tk__vit_settings {
    tk__pretrained_settings base;
    tk_transformer_block_desc block;
    int layers;
    int channels;
    int image[2]; // height and width, or one number for both
    int patch[2];
    int pooler_width;
    tk_activation pooler_activation;
} tk__vit_settings;

#define TK__VIT_KEY(name, member, type, low, high)                                                 \
    TK__FIELD(name, tk__vit_settings, member, TK_FIELD_##type, NULL, NULL, NULL, low, high)

static const tk_field tk__vit_keys[] = {
    TK__CONFIG_BLOCK_KEYS(tk__vit_settings),
    TK__VIT_KEY("hidden_dropout_prob", block.dropout, FLOAT, 0, 1),
    TK__VIT_KEY("attention_probs_dropout_prob", block.attention_dropout, FLOAT, 0, 1),
    TK__VIT_KEY("layer_norm_eps", block.epsilon, DOUBLE, TK__ABOVE_ZERO, 1),
    TK__VIT_KEY("num_channels", channels, INT, 1, 65535),
    TK__VIT_KEY("image_size", image, INT, 1, 65535),
    TK__VIT_KEY("patch_size", patch, INT, 1, 65535),
    TK__VIT_KEY("pooler_output_size", pooler_width, INT, 1, 1 << 20),
    TK__CONFIG_CHOICE(tk__vit_settings, "pooler_act", pooler_activation, TK__ACTIVATION_CHOICES),
    TK_END_FIELDS,
};

// Files have the first names, and transformers 5 calls its modules by the second.
static const tk__weight_name tk__vit_names[] = {
    {"class_token", "~embeddings.cls_token", TK__AS_IT_IS},
    {"positions", "~embeddings.position_embeddings", TK__AS_IT_IS},
    {"patches", "~embeddings.patch_embeddings.projection", TK__AS_IT_IS},
    {"blocks.#.attention_norm", "~encoder.layer.#.layernorm_before|~layers.#.layernorm_before",
     TK__AS_IT_IS},
    {"blocks.#.attention.query",
     "~encoder.layer.#.attention.attention.query|~layers.#.attention.q_proj", TK__AS_IT_IS},
    {"blocks.#.attention.key",
     "~encoder.layer.#.attention.attention.key|~layers.#.attention.k_proj", TK__AS_IT_IS},
    {"blocks.#.attention.value",
     "~encoder.layer.#.attention.attention.value|~layers.#.attention.v_proj", TK__AS_IT_IS},
    {"blocks.#.attention.output",
     "~encoder.layer.#.attention.output.dense|~layers.#.attention.o_proj", TK__AS_IT_IS},
    {"blocks.#.mlp_norm", "~encoder.layer.#.layernorm_after|~layers.#.layernorm_after",
     TK__AS_IT_IS},
    {"blocks.#.mlp.up", "~encoder.layer.#.intermediate.dense|~layers.#.mlp.fc1", TK__AS_IT_IS},
    {"blocks.#.mlp.down", "~encoder.layer.#.output.dense|~layers.#.mlp.fc2", TK__AS_IT_IS},
    {"norm", "~layernorm", TK__AS_IT_IS},
    {"pooler", "~pooler.dense", TK__AS_IT_IS},
    {NULL, NULL, TK__AS_IT_IS},
};

// Images [B, C, H, W] -> tokens [B, 1 + patches, width].
TK__PRIVATE tk_tensor tk__vit_tokens(tk_context *tk, tk_module *self, tk_tensor images) {
    const tk__vit_settings *settings = (const tk__vit_settings *)self->settings;
    const tk__tensor *input = tk__float_argument(tk, images, "the input");
    if (!input)
        return TK_NO_TENSOR;
    tk_shape wanted =
        TK_SHAPE(input->shape.dims[0], settings->channels, settings->image[0], settings->image[1]);
    if (!tk__check_form(tk, input, tk__same_shape(&input->shape, &wanted), "the input",
                        tk__format("images [batch, %d, %d, %d]", settings->channels,
                                   settings->image[0], settings->image[1])
                            .text))
        return TK_NO_TENSOR;
    tk_tensor positions = tk_weight(self, "positions");
    int64_t patches = tk_shape_of(tk, positions).dims[1] - 1;
    // Images are stored with their channels last, so this moves nothing.
    tk_tensor x = tk_permute(tk, tk__forward_child(self, "patches", images), TK_AXES(0, 2, 3, 1));
    x = tk_reshape(tk, x, TK_SHAPE(-1, patches, settings->block.width));
    tk_tensor class_token = tk_pad(tk, tk_weight(self, "class_token"), 1, 0, patches, 0);
    x = tk_add(tk, tk_pad(tk, x, 1, 1, 0, 0), tk_add(tk, class_token, positions));
    return tk__training_dropout(tk, self, x, settings->block.dropout);
}

TK__PRIVATE void tk__vit_forward(tk_context *tk, tk_module *self, const tk_batch *batch,
                                 tk_batch *outputs) {
    const tk__vit_settings *settings = (const tk__vit_settings *)self->settings;
    tk_scope scope = tk_scope_begin(tk);
    tk_tensor x = tk__vit_tokens(tk, self, tk_get(tk, batch, "input"));
    tk__drop_temporaries(tk, scope, &x, 1);
    tk_batch fields = TK__ZERO;
    x = settings->base.head != TK_HEAD_NONE && tk__may_pack(tk, self)
            ? tk__run_blocks(tk, self, scope, x, &fields, TK__READS_FIRST, 0)
            : tk__forward_child(self, "blocks", x);
    x = tk__forward_child(self, "norm", x);
    tk_tensor first =
        tk_reshape(tk, tk_slice(tk, x, 1, 0, 1, 1), TK_SHAPE(-1, settings->block.width));
    if (settings->base.head != TK_HEAD_NONE) {
        tk__note_problem_type(tk, self, batch);
        tk_put(tk, outputs, "output", tk__forward_child(self, "classifier", first));
        return;
    }
    tk_put(tk, outputs, "output", x);
    tk_put(tk, outputs, "pooled",
           tk__activations[settings->pooler_activation].op(
               tk, tk__forward_child(self, "pooler", first)));
}

TK__PRIVATE void tk__build_vit(tk_context *tk, tk_module *model) {
    tk__vit_settings *settings = (tk__vit_settings *)model->settings;
    int width = settings->block.width;
    tk_conv2d_layer_desc conv = TK__ZERO;
    conv.inputs = settings->channels;
    conv.outputs = width;
    int64_t patches = 1;
    for (int axis = 0; axis < 2; axis++) {
        settings->image[axis] = tk__int_or(settings->image[axis], settings->image[0]);
        conv.kernel[axis] = tk__int_or(settings->patch[axis], settings->patch[0]);
        conv.stride[axis] = conv.kernel[axis];
        if (!tk__check_range(tk, "patch_size", conv.kernel[axis], 1, settings->image[axis]))
            return;
        patches *= settings->image[axis] / conv.kernel[axis];
    }
    tk_add_parameter(model, "class_token", tk_full(tk, TK_SHAPE(1, 1, width), 0));
    tk_add_parameter(model, "positions", tk_full(tk, TK_SHAPE(1, 1 + patches, width), 0));
    tk__add_part(model, "patches", tk_conv2d_layer(tk, &conv));
    tk__add_blocks(tk, model, &settings->block, settings->layers);
    tk__add_part(model, "norm", tk__new_block_norm(tk, &settings->block));
    model->forward_batch = tk__vit_forward;
    if (settings->base.head == TK_HEAD_NONE) {
        tk__add_projection(tk, model, "pooler", width, tk__int_or(settings->pooler_width, width),
                           false);
        return;
    }
    tk__add_projection(tk, model, "classifier", width, settings->base.labels, false);
    model->loss = tk__classification_loss(&settings->base);
}

static const tk__family tk__vit_family = {
    "vit",
    "ViT",
    "vit.",
    sizeof(tk__vit_settings),
    tk__vit_keys,
    "{\"hidden_size\": 768, \"num_hidden_layers\": 12, \"num_attention_heads\": 12,"
    " \"intermediate_size\": 3072, \"hidden_act\": \"gelu\", \"layer_norm_eps\": 1e-12,"
    " \"num_channels\": 3, \"image_size\": 224, \"patch_size\": 16, \"pooler_act\": \"tanh\"}",
    "{\"qkv_bias\": true}",
    tk__vit_names,
    tk__build_vit,
    NULL,
};
