// Writing ONNX files. The numbers of fields are those of onnx.proto.
#pragma once

#include "base/file.h"
#include "base/shape.h"
#include "formats/protobuf.h"

#define TK__ONNX_OPSET 17
#define TK__ONNX_IR_VERSION 8
#define TK__ONNX_MAX_BYTES INT32_MAX // protobuf's limit
#define TK__ONNX_NONE (-1)

typedef enum tk__onnx_type {
    TK__ONNX_FLOAT = 1,
    TK__ONNX_INT32 = 6,
    TK__ONNX_INT64 = 7,
    TK__ONNX_BOOL = 9,
    TK__ONNX_DOUBLE = 11
} tk__onnx_type;

// A tensor whose values are not copied until the file is written.
typedef struct tk__onnx_array {
    int id;
    tk_dtype dtype; // 32-bit integers are widened
    tk_shape shape;
    const void *data; // a shared block
} tk__onnx_array;

// Tensors go by number. The first have names, and the others are called ".12" and so on.
typedef struct tk__onnx {
    tk_context *tk;
    int tensor_count;
    char **names;
    int name_count;
    const char *layer; // for the names of nodes
    tk__bytes nodes;   // the last is open for attributes, and starts at `last_node`
    size_t last_node;
    tk__bytes fields; // the graph's others, but for the arrays
    tk__onnx_array *arrays;
    int array_count;
} tk__onnx;

TK__PRIVATE void tk__onnx_free(tk__onnx *onnx) {
    for (int i = 0; i < onnx->name_count; i++)
        tk__free(onnx->tk, onnx->names[i]);
    for (int i = 0; i < onnx->array_count; i++)
        tk__free(onnx->tk, onnx->arrays[i].data);
    tk__free(onnx->tk, (void *)onnx->names);
    tk__free(onnx->tk, onnx->arrays);
    tk__bytes_free(onnx->tk, &onnx->nodes);
    tk__bytes_free(onnx->tk, &onnx->fields);
}

TK__PRIVATE tk__onnx_type tk__onnx_type_of(tk_dtype dtype) {
    return dtype == TK_DTYPE_F32 ? TK__ONNX_FLOAT : TK__ONNX_INT64;
}

TK__PRIVATE bool tk__onnx_name_is_taken(const tk__onnx *onnx, const char *name) {
    for (int i = 0; i < onnx->name_count; i++) {
        if (strcmp(onnx->names[i], name) == 0)
            return true;
    }
    return name[0] == '.' && name[1 + strspn(name + 1, "0123456789")] == 0;
}

// A new tensor, before any without a name. A name that is taken gets "_1", "_2" and so on.
TK__PRIVATE int tk__onnx_named(tk__onnx *onnx, const char *name) {
    tk__text unique = tk__format("%s", name);
    for (int number = 1; tk__onnx_name_is_taken(onnx, unique.text); number++)
        unique = tk__format("%s_%d", name, number);
    char **names =
        (char **)tk__grow(onnx->tk, (void *)onnx->names, onnx->name_count, sizeof *names);
    if (names) {
        onnx->names = names;
        names[onnx->name_count] = tk__copy_text(onnx->tk, unique.text);
        onnx->name_count += names[onnx->name_count] != NULL;
    }
    return onnx->tensor_count++;
}

TK__PRIVATE void tk__onnx_put_name(const tk__onnx *onnx, tk__bytes *out, int field, int id) {
    tk__proto_text(onnx->tk, out, field,
                   id == TK__ONNX_NONE     ? ""
                   : id < onnx->name_count ? onnx->names[id]
                                           : tk__format(".%d", id).text);
}

TK__PRIVATE void tk__onnx_close_node(tk__onnx *onnx) {
    if (onnx->last_node > 0)
        tk__proto_end(onnx->tk, &onnx->nodes, onnx->last_node);
    onnx->last_node = 0;
}

// Starts a node. Give it outputs next, and then attributes.
TK__PRIVATE void tk__onnx_begin_node(tk__onnx *onnx, const char *type, const int *inputs,
                                     int count) {
    tk__onnx_close_node(onnx);
    onnx->last_node = tk__proto_begin(onnx->tk, &onnx->nodes, 1);
    for (int i = 0; i < count; i++)
        tk__onnx_put_name(onnx, &onnx->nodes, 1, inputs[i]);
    tk__text name = tk__format("%.300s/%s_%d", onnx->layer, type, onnx->tensor_count++);
    tk__proto_text(onnx->tk, &onnx->nodes, 3, name.text);
    tk__proto_text(onnx->tk, &onnx->nodes, 4, type);
}

TK__PRIVATE int tk__onnx_add_output(tk__onnx *onnx) {
    tk__onnx_put_name(onnx, &onnx->nodes, 2, onnx->tensor_count);
    return onnx->tensor_count++;
}

// A node with one output, which it returns.
TK__PRIVATE int tk__onnx_node(tk__onnx *onnx, const char *type, const int *inputs, int count) {
    tk__onnx_begin_node(onnx, type, inputs, count);
    return tk__onnx_add_output(onnx);
}

// Absent inputs at the end are left out.
TK__PRIVATE int tk__onnx_op3(tk__onnx *onnx, const char *type, int a, int b, int c) {
    const int inputs[] = {a, b, c};
    return tk__onnx_node(onnx, type, inputs, c != TK__ONNX_NONE ? 3 : b != TK__ONNX_NONE ? 2 : 1);
}

TK__PRIVATE int tk__onnx_op2(tk__onnx *onnx, const char *type, int a, int b) {
    return tk__onnx_op3(onnx, type, a, b, TK__ONNX_NONE);
}

TK__PRIVATE int tk__onnx_op1(tk__onnx *onnx, const char *type, int x) {
    return tk__onnx_op2(onnx, type, x, TK__ONNX_NONE);
}

// Starts an attribute of the last node.
TK__PRIVATE size_t tk__onnx_begin_attribute(tk__onnx *onnx, const char *name, int type) {
    size_t start = tk__proto_begin(onnx->tk, &onnx->nodes, 5);
    tk__proto_text(onnx->tk, &onnx->nodes, 1, name);
    tk__proto_integer(onnx->tk, &onnx->nodes, 20, type);
    return start;
}

TK__PRIVATE void tk__onnx_set_float(tk__onnx *onnx, const char *name, double value) {
    size_t start = tk__onnx_begin_attribute(onnx, name, 1);
    tk__proto_float(onnx->tk, &onnx->nodes, 2, (float)value);
    tk__proto_end(onnx->tk, &onnx->nodes, start);
}

TK__PRIVATE void tk__onnx_set_int(tk__onnx *onnx, const char *name, int64_t value) {
    size_t start = tk__onnx_begin_attribute(onnx, name, 2);
    tk__proto_integer(onnx->tk, &onnx->nodes, 3, value);
    tk__proto_end(onnx->tk, &onnx->nodes, start);
}

TK__PRIVATE void tk__onnx_set_text(tk__onnx *onnx, const char *name, const char *value) {
    size_t start = tk__onnx_begin_attribute(onnx, name, 3);
    tk__proto_text(onnx->tk, &onnx->nodes, 4, value);
    tk__proto_end(onnx->tk, &onnx->nodes, start);
}

TK__PRIVATE void tk__onnx_set_ints(tk__onnx *onnx, const char *name, const int64_t *values,
                                   int count) {
    size_t start = tk__onnx_begin_attribute(onnx, name, 7);
    for (int i = 0; i < count; i++)
        tk__proto_integer(onnx->tk, &onnx->nodes, 8, values[i]);
    tk__proto_end(onnx->tk, &onnx->nodes, start);
}

// An initializer, up to where its `size` bytes of values start.
TK__PRIVATE void tk__onnx_put_tensor_head(const tk__onnx *onnx, tk__bytes *out, int id,
                                          tk__onnx_type type, const tk_shape *shape, size_t size) {
    tk_context *tk = onnx->tk;
    tk__bytes head = TK__ZERO;
    for (int axis = 0; axis < shape->rank; axis++)
        tk__proto_integer(tk, &head, 1, shape->dims[axis]);
    tk__proto_integer(tk, &head, 2, type);
    tk__onnx_put_name(onnx, &head, 8, id);
    tk__proto_key(tk, &head, 9, TK__WIRE_SIZED);
    tk__proto_varint(tk, &head, size);
    tk__proto_key(tk, out, 5, TK__WIRE_SIZED);
    tk__proto_varint(tk, out, head.size + size);
    tk__bytes_add(tk, out, head.data, head.size);
    tk__bytes_free(tk, &head);
}

// A small constant of floats, doubles or int64.
TK__PRIVATE int tk__onnx_constant(tk__onnx *onnx, tk__onnx_type type, tk_shape shape,
                                  const void *values) {
    size_t size = (size_t)tk__count(&shape) * (type == TK__ONNX_FLOAT ? 4 : 8);
    tk__onnx_put_tensor_head(onnx, &onnx->fields, onnx->tensor_count, type, &shape, size);
    tk__bytes_add(onnx->tk, &onnx->fields, values, size);
    return onnx->tensor_count++;
}

TK__PRIVATE int tk__onnx_float(tk__onnx *onnx, double value) {
    float single = (float)value;
    return tk__onnx_constant(onnx, TK__ONNX_FLOAT, tk__scalar_shape(), &single);
}

TK__PRIVATE int tk__onnx_int(tk__onnx *onnx, int64_t value) {
    return tk__onnx_constant(onnx, TK__ONNX_INT64, tk__scalar_shape(), &value);
}

// A vector of sizes or axes.
TK__PRIVATE int tk__onnx_list(tk__onnx *onnx, tk_shape list) {
    return tk__onnx_constant(onnx, TK__ONNX_INT64, TK_SHAPE(list.rank), list.dims);
}

// Gives the tensor `id` the values in the block `data`.
TK__PRIVATE int tk__onnx_add_array(tk__onnx *onnx, int id, tk_dtype dtype, tk_shape shape,
                                   const void *data) {
    tk__onnx_array *arrays =
        (tk__onnx_array *)tk__grow(onnx->tk, onnx->arrays, onnx->array_count, sizeof *arrays);
    if (arrays) {
        tk__onnx_array array = {id, dtype, shape, tk__share(data)};
        arrays[onnx->array_count++] = array;
        onnx->arrays = arrays;
    }
    return id;
}

// Makes the tensor `id` an input or an output. An axis with a label has no fixed size.
TK__PRIVATE void tk__onnx_declare(tk__onnx *onnx, bool is_output, int id, tk_dtype dtype,
                                  const tk_shape *shape, const tk__text *labels) {
    tk_context *tk = onnx->tk;
    tk__bytes *out = &onnx->fields;
    size_t info = tk__proto_begin(tk, out, is_output ? 12 : 11);
    tk__onnx_put_name(onnx, out, 1, id);
    size_t type = tk__proto_begin(tk, out, 2);
    size_t tensor = tk__proto_begin(tk, out, 1);
    tk__proto_integer(tk, out, 1, tk__onnx_type_of(dtype));
    size_t axes = tk__proto_begin(tk, out, 2);
    for (int axis = 0; axis < shape->rank; axis++) {
        size_t size = tk__proto_begin(tk, out, 1);
        if (labels[axis].text[0])
            tk__proto_text(tk, out, 2, labels[axis].text);
        else
            tk__proto_integer(tk, out, 1, shape->dims[axis]);
        tk__proto_end(tk, out, size);
    }
    tk__proto_end(tk, out, axes);
    tk__proto_end(tk, out, tensor);
    tk__proto_end(tk, out, type);
    tk__proto_end(tk, out, info);
}

TK__PRIVATE size_t tk__onnx_array_bytes(tk_dtype dtype, const tk_shape *shape) {
    return (size_t)tk__count(shape) * (dtype == TK_DTYPE_F32 ? 4 : 8);
}

TK__PRIVATE void tk__onnx_write_array(const tk__onnx *onnx, const tk__onnx_array *array,
                                      tk__output *output) {
    tk_context *tk = onnx->tk;
    size_t size = tk__onnx_array_bytes(array->dtype, &array->shape);
    tk__bytes head = TK__ZERO;
    tk__onnx_put_tensor_head(onnx, &head, array->id, tk__onnx_type_of(array->dtype), &array->shape,
                             size);
    tk__output_write(tk, output, head.data, head.size);
    tk__bytes_free(tk, &head);
    if (array->dtype == TK_DTYPE_F32)
        tk__output_write(tk, output, array->data, size);
    for (size_t i = 0; array->dtype != TK_DTYPE_F32 && i < size / 8; i++) {
        int64_t wide = ((const int32_t *)array->data)[i];
        tk__output_write(tk, output, &wide, sizeof wide);
    }
}

TK__PRIVATE void tk__onnx_write_graph(const tk__onnx *onnx, tk__output *output) {
    tk__output_write(onnx->tk, output, onnx->nodes.data, onnx->nodes.size);
    tk__output_write(onnx->tk, output, onnx->fields.data, onnx->fields.size);
    for (int i = 0; i < onnx->array_count; i++)
        tk__onnx_write_array(onnx, &onnx->arrays[i], output);
}

TK__PRIVATE bool tk__onnx_check_size(tk_context *tk, double bytes) {
    return tk__check(tk, bytes <= TK__ONNX_MAX_BYTES, TK_ERR_ARGUMENT,
                     "the model takes at least %.0f bytes, but an ONNX file must be under 2 GiB",
                     bytes);
}

// Writes the whole file, once. The graph's size comes first, so a dry run counts it.
TK__PRIVATE void tk__onnx_write(tk__onnx *onnx, const char *graph_name, tk__output *output) {
    tk_context *tk = onnx->tk;
    tk__onnx_close_node(onnx);
    tk__proto_text(tk, &onnx->fields, 2, graph_name);
    tk__output counter = TK__ZERO;
    tk__onnx_write_graph(onnx, &counter);
    tk__bytes head = TK__ZERO;
    tk__proto_integer(tk, &head, 1, TK__ONNX_IR_VERSION);
    tk__proto_text(tk, &head, 2, "trainkit");
    tk__proto_text(tk, &head, 3, TRAINKIT_VERSION);
    size_t opset = tk__proto_begin(tk, &head, 8);
    tk__proto_text(tk, &head, 1, "");
    tk__proto_integer(tk, &head, 2, TK__ONNX_OPSET);
    tk__proto_end(tk, &head, opset);
    tk__proto_key(tk, &head, 7, TK__WIRE_SIZED);
    tk__proto_varint(tk, &head, counter.size);
    tk__onnx_check_size(tk, (double)head.size + (double)counter.size);
    tk__output_write(tk, output, head.data, head.size);
    tk__onnx_write_graph(onnx, output);
    tk__bytes_free(tk, &head);
}
