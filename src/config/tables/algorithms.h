// The registry's entries for the algorithms.
#pragma once

#include "callbacks/cutmix.h"
#include "callbacks/cutout.h"
#include "callbacks/ema.h"
#include "callbacks/gradient_clipping.h"
#include "callbacks/label_smoothing.h"
#include "callbacks/layer_freezing.h"
#include "callbacks/mixup.h"
#include "callbacks/swa.h"
#include "config/tables/entry.h"

static const tk_field tk__label_smoothing_fields[] = {
    TK_FIELD(tk_label_smoothing_desc, smoothing, OPTIONAL, "the share to spread; default 0.1"),
    TK_END_FIELDS,
};

static const tk_field tk__mixup_fields[] = {
    TK_FIELD(tk_mixup_desc, alpha, DOUBLE, "of the Beta distribution; default 0.2, for CutMix 1"),
    TK_END_FIELDS,
};

static const tk_field tk__cutout_fields[] = {
    TK_FIELD(tk_cutout_desc, holes, INT, "in each image; default 1"),
    TK_FIELD(tk_cutout_desc, length, DOUBLE, "a hole's share of each side; default 0.5"),
    TK_END_FIELDS,
};

static const tk_field tk__gradient_clipping_fields[] = {
    TK_CHOICE_FIELD(tk_gradient_clipping_desc, kind, "norm|value|adaptive", "what is limited"),
    TK_FIELD(tk_gradient_clipping_desc, threshold, DOUBLE, "default 1; if adaptive, 0.01"),
    TK_END_FIELDS,
};

static const tk_field tk__ema_fields[] = {
    TK_FIELD(tk_ema_desc, half_life, TEXT, "after which weights count half; default 1000ba"),
    TK_FIELD(tk_ema_desc, decay, DOUBLE, "at each update, in place of a half-life"),
    TK_FIELD(tk_ema_desc, interval, TEXT, "the time between updates; default 1ba"),
    TK_FIELD(tk_ema_desc, start, TEXT, "when averaging starts; default: at once"),
    TK_END_FIELDS,
};

static const tk_field tk__swa_fields[] = {
    TK_FIELD(tk_swa_desc, start, TEXT, "when averaging starts; default 0.7dur"),
    TK_FIELD(tk_swa_desc, end, TEXT, "when the model takes the average; default 0.97dur"),
    TK_FIELD(tk_swa_desc, interval, TEXT, "the time between the weights averaged; default 1ep"),
    TK_FIELD(tk_swa_desc, average_statistics, BOOL, "of batch norm, in place of measuring them"),
    TK_END_FIELDS,
};

static const tk_field tk__layer_freezing_fields[] = {
    TK_FIELD(tk_layer_freezing_desc, start, TEXT, "when freezing starts; default 0.5dur"),
    TK_FIELD(tk_layer_freezing_desc, level, OPTIONAL, "the share frozen by the end; default 1"),
    TK_END_FIELDS,
};

TK__MAKER(label_smoothing, tk_label_smoothing_desc)
TK__MAKER(mixup, tk_mixup_desc)
TK__MAKER(cutmix, tk_cutmix_desc)
TK__MAKER(cutout, tk_cutout_desc)
TK__MAKER(gradient_clipping, tk_gradient_clipping_desc)
TK__MAKER(ema, tk_ema_desc)
TK__MAKER(swa, tk_swa_desc)
TK__MAKER(layer_freezing, tk_layer_freezing_desc)

static TK__UNUSED const tk_registration tk__algorithms_entries[] = {
    TK__ENTRY("algorithm", "LabelSmoothing", label_smoothing, tk_label_smoothing_desc,
              tk__label_smoothing_fields, "spreads a share of each label over all classes", NULL),
    TK__ENTRY("algorithm", "MixUp", mixup, tk_mixup_desc, tk__mixup_fields,
              "blends pairs of samples", NULL),
    TK__ENTRY("algorithm", "CutMix", cutmix, tk_cutmix_desc, tk__mixup_fields,
              "pastes a box from another image", NULL),
    TK__ENTRY("algorithm", "CutOut", cutout, tk_cutout_desc, tk__cutout_fields,
              "blanks boxes in the images", NULL),
    TK__ENTRY("algorithm", "GradientClipping", gradient_clipping, tk_gradient_clipping_desc,
              tk__gradient_clipping_fields, "limits the gradients before each step", NULL),
    TK__ENTRY("algorithm", "EMA", ema, tk_ema_desc, tk__ema_fields,
              "evaluates and ends with a moving average of the weights", NULL),
    TK__ENTRY("algorithm", "SWA", swa, tk_swa_desc, tk__swa_fields,
              "averages the weights of the run's last part", NULL),
    TK__ENTRY("algorithm", "LayerFreezing", layer_freezing, tk_layer_freezing_desc,
              tk__layer_freezing_fields, "stops training more and more of the early layers", NULL),
    TK__END_ENTRIES,
};
