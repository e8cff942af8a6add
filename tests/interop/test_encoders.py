"""BERT, DistilBERT and RoBERTa with each head, against tiny random models of `transformers`."""

import onnxruntime
import pytest
import torch
import transformers
from binding import ffi, lib
from pretrained import (
    assert_close,
    batch_of,
    check_model,
    our_output,
    padded_ids,
    perturbed,
    run_theirs,
)

VOCABULARY = 31
FAMILIES = ["Bert", "DistilBert", "Roberta"]
HEADS = [
    "Model",
    "ForMaskedLM",
    "ForSequenceClassification",
    "ForTokenClassification",
    "ForMultipleChoice",
    "ForQuestionAnswering",
]


def tiny(family, head, **options):
    if family == "DistilBert":
        sizes = {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24}
    else:
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
        sizes["intermediate_size"] = 24
    config = getattr(transformers, f"{family}Config")(
        vocab_size=VOCABULARY, max_position_embeddings=20, **sizes, **options
    )
    return getattr(transformers, family + head)(config)


def texts_for(model, lengths=(9, 6, 3)):
    fields = padded_ids(VOCABULARY, lengths, model.config.pad_token_id)
    if model.config.model_type != "distilbert":
        fields["token_type_ids"] = torch.randint(2, fields["input"].shape)
    return fields


def fields_for(model, head):
    if head == "ForMultipleChoice":
        fields = texts_for(model, (9, 6, 3, 4, 8, 5))
        choices = {name: x.reshape(3, 2, -1) for name, x in fields.items()}
        return {**choices, "target": torch.tensor([1, 0, 1])}
    fields = texts_for(model)
    if head in ("ForMaskedLM", "ForTokenClassification"):
        classes = VOCABULARY if head == "ForMaskedLM" else model.config.num_labels
        labels = torch.randint(classes, fields["input"].shape)
        fields["target"] = labels.masked_fill(fields["attention_mask"] == 0, -100)
    elif head == "ForSequenceClassification":
        fields["target"] = torch.tensor([1, -100, 0])
    elif head == "ForQuestionAnswering":
        fields["target"] = torch.tensor([[2, 5], [4, 9], [0, 0]])  # one answer's end was cut off
    return fields


def load(tk, theirs, folder, **desc):
    perturbed(theirs).save_pretrained(folder)
    return tk.from_pretrained(folder, **desc).model


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_head(tk, family, head):
    model = tiny(family, head, num_labels=2 if head == "ForQuestionAnswering" else 3)
    check_model(tk, model, fields_for(model, head))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("labels", "problem_type"), [(1, None), (3, None), (3, "regression")], ids=str
)
def test_regression_and_several_labels(tk, family, labels, problem_type):
    model = tiny(family, "ForSequenceClassification", num_labels=labels, problem_type=problem_type)
    target = torch.rand(3, labels).squeeze(1)
    check_model(tk, model, {**texts_for(model), "target": target}, onnx=False)


@pytest.mark.parametrize("family", FAMILIES)
def test_another_activation_and_an_untied_decoder(tk, family, tmp_path):
    activation = {"activation" if family == "DistilBert" else "hidden_act": "relu"}
    theirs = tiny(family, "ForMaskedLM", tie_word_embeddings=False, **activation)
    tk.save_model(load(tk, theirs, tmp_path / "original"), tmp_path / "saved")
    fields = texts_for(theirs)
    expected = run_theirs(theirs, fields)[0]
    ours = tk.from_pretrained(tmp_path / "saved").model
    assert_close(our_output(tk, ours, fields), expected, "the output")
    back = type(theirs).from_pretrained(tmp_path / "saved")
    assert_close(run_theirs(back, fields)[0], expected, "the output after the round trip")


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_alone_and_the_pooler(tk, family, tmp_path):
    theirs = tiny(family, "Model")
    ours = load(tk, theirs, tmp_path)
    ids = torch.randint(4, VOCABULARY, (2, 18))
    expected = theirs(ids)
    assert_close(tk.torch(tk.forward(ours, tk.tensor(ids))), expected[0], "the states")
    if family != "DistilBert":
        outputs = ffi.new("tk_batch *")
        tk.forward_batch(ours, batch_of(tk, {"input": ids}), outputs)
        assert_close(tk.torch(tk.get(outputs, "pooled")), expected.pooler_output, "the pooler")


def test_robertas_positions_pass_over_padding_anywhere_and_at_any_length(tk, tmp_path):
    theirs = tiny("Roberta", "Model")
    ours = load(tk, theirs, tmp_path)
    sample = {name: torch.full((2, 12), 5) for name in ("input", "attention_mask")}
    axes = [{"input": ffi.new("char[]", name.encode()), "axis": 1} for name in sample]
    tk.export_onnx(ours, batch_of(tk, sample), tmp_path / "m.onnx", outputs="output", axes=axes)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for length in (4, 18):
        mask = (torch.rand(3, length) < 0.6).long().index_fill(1, torch.tensor(2), 1)
        fields = {"input": torch.randint(4, VOCABULARY, mask.shape).where(mask == 1, 1)}
        fields["attention_mask"] = mask
        expected = run_theirs(theirs, fields)[0]
        assert_close(our_output(tk, ours, fields), expected, "the output")
        (exported,) = session.run(None, {name: x.numpy() for name, x in fields.items()})
        assert_close(torch.from_numpy(exported), expected, "the output of ONNX")


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("family", FAMILIES)
def test_dropout_is_in_the_same_places(tk, family, head, tmp_path):
    """A dropout of 1 leaves nothing to chance."""
    keys = ["hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout"]
    if family == "DistilBert":
        keys = ["dropout", "attention_dropout", "seq_classif_dropout", "qa_dropout"]
    for key in keys:
        theirs = tiny(family, head, **{other: float(other == key) for other in keys})
        ours = load(tk, theirs, tmp_path / key)
        fields = fields_for(theirs, head)
        tk.set_training(ours, True)
        assert_close(our_output(tk, ours, fields), run_theirs(theirs.train(), fields)[0], key)


def test_new_sinusoids(tk, tmp_path):
    theirs = tiny("DistilBert", "Model", sinusoidal_pos_embds=True)
    theirs.config.save_pretrained(tmp_path)
    ours = tk.from_pretrained(tmp_path, from_scratch=True, head=lib.TK_HEAD_NONE).model
    expected = theirs.embeddings.position_embeddings.weight
    assert_close(tk.torch(tk.weight(ours, "position.weight")), expected, "the positions")
