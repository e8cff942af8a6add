// The registry, and runs built from JSON. One table of fields describes each desc.
#pragma once

#include "api/callback.h"

typedef enum tk_field_type {
    TK_FIELD_BOOL,
    TK_FIELD_INT,
    TK_FIELD_INT64,
    TK_FIELD_UINT64,
    TK_FIELD_FLOAT,
    TK_FIELD_DOUBLE,
    TK_FIELD_OPTIONAL, ///< a tk_optional
    TK_FIELD_TEXT,     ///< a const char *
    TK_FIELD_SHAPE,
    TK_FIELD_CHOICE, ///< an enum; `choices` names its values from zero on, as "auto|min|max"
    TK_FIELD_OBJECT, ///< a handle; `choices` is its kind, such as "dataset"
    TK_FIELD_GROUP,  ///< a struct with `fields` of its own
    TK__FIELD_SETTING = 31
} tk_field_type;

/// One member of a desc, as the macros below describe it. An array takes a list.
typedef struct tk_field {
    const char *name; ///< with any aliases, as "seed|randomSeed"
    tk_field_type type;
    size_t offset;
    size_t size;
    double low; ///< the range of a number, unless both ends are zero
    double high;
    const char *help;
    const char *choices;
    const struct tk_field *fields;
} tk_field;

#define TK__ABOVE_ZERO 1e-300

// clang-format off
// The types of field that a member can have, as bits that are known while compiling. Sizes would not
// do: a double is as large as two floats.
#define TK__AS(type) (1u << TK_FIELD_##type)
#define TK__AS_WHOLE(type) \
    (sizeof(type) == sizeof(int) ? TK__AS(INT) | TK__AS(CHOICE) : \
     sizeof(type) == sizeof(int64_t) ? TK__AS(INT64) | TK__AS(UINT64) : 0u)
#define TK__AS_POINTER (TK__AS(OBJECT) | 1u << TK__FIELD_SETTING)
#define TK__MEMBER_TYPES(X) \
    X(bool, TK__AS(BOOL)) \
    X(int, TK__AS_WHOLE(int)) \
    X(unsigned, TK__AS_WHOLE(int)) \
    X(long, TK__AS_WHOLE(long)) \
    X(unsigned long, TK__AS_WHOLE(long)) \
    X(long long, TK__AS_WHOLE(long long)) \
    X(unsigned long long, TK__AS_WHOLE(long long)) \
    X(float, TK__AS(FLOAT)) \
    X(double, TK__AS(DOUBLE)) \
    X(tk_optional, TK__AS(OPTIONAL)) \
    X(char *, TK__AS(TEXT)) \
    X(const char *, TK__AS(TEXT)) \
    X(tk_shape, TK__AS(SHAPE))
#define TK__WRONG_TYPE "the type of this field is not that of its member"

#ifdef __cplusplus
extern "C++" {
template <typename T> struct tk__types_of {
    static const unsigned bits = !__is_enum(T) ? TK__AS(GROUP) :
                                 sizeof(T) == 1 ? TK__AS(CHOICE) : TK__AS_WHOLE(T);
};
template <typename T> struct tk__types_of<T *> { static const unsigned bits = TK__AS_POINTER; };
template <typename T> struct tk__types_of<T &> : tk__types_of<T> {};
template <typename T, size_t count> struct tk__types_of<T[count]> {
    static const unsigned bits = __is_enum(T) && sizeof(T) == 1 ? 0u : tk__types_of<T>::bits;
};
#define TK__TYPES_CASE(type, types) \
    template <> struct tk__types_of<type> { static const unsigned bits = types; };
TK__MEMBER_TYPES(TK__TYPES_CASE)
template <bool matches> struct tk__type_check { static_assert(matches, TK__WRONG_TYPE); };
}
#define TK__TYPES_OF(value) tk__types_of<decltype(value)>::bits
#define TK__ZERO_IF(matches) (0 * sizeof(tk__type_check<(matches)>))
#else
// An enum is an unsigned, or on bare ARM an unsigned char.
// Of the other types, handles and arrays of them are the size of a pointer once they are operands.
#define TK__TYPES_CASE(type, types) type *: types, type (*)[]: types,
#define TK__TYPES_OF(value) \
    _Generic(&(value), TK__MEMBER_TYPES(TK__TYPES_CASE) unsigned char *: TK__AS(CHOICE), \
             default: TK__AS(GROUP) | \
             (sizeof(1 ? (value) : *&(value)) == sizeof(void *) ? TK__AS_POINTER : 0u))
#ifdef __TINYC__ // it has no static assertions
#define TK__ZERO_IF(matches) 0
#else // through an array's size, or clang's message would quote all of the _Generic
#define TK__ZERO_IF(matches) (0 * sizeof(struct { \
    _Static_assert(sizeof(char[1 + (matches)]) == 2, TK__WRONG_TYPE); int unused; }))
#endif
#endif

#define TK__HAS_TYPE(desc, member, type) ((TK__TYPES_OF(((desc *)0)->member) >> (type) & 1u) != 0)

#define TK__FIELD(names, desc, member, type, help, choices, fields, low, high) \
    {names, type, offsetof(desc, member) + TK__ZERO_IF(TK__HAS_TYPE(desc, member, type)), \
     sizeof(((desc *)0)->member), low, high, help, choices, fields}
/// These describe a member of a struct, as in TK_FIELD(options, rate, DOUBLE, "its help"), where the
/// type is a tk_field_type without its prefix. It must be that of the member, or of its items if it
/// is an array: any other does not compile. A list of them ends with TK_END_FIELDS.
#define TK_FIELD(desc, member, type, help) \
    TK__FIELD(#member, desc, member, TK_FIELD_##type, help, NULL, NULL, 0, 0)
#define TK_NAMED_FIELD(names, desc, member, type, help) \
    TK__FIELD(names, desc, member, TK_FIELD_##type, help, NULL, NULL, 0, 0)
#define TK_RANGE_FIELD(desc, member, type, low, high, help) \
    TK__FIELD(#member, desc, member, TK_FIELD_##type, help, NULL, NULL, low, high)
#define TK_POSITIVE_FIELD(desc, member, type, help) \
    TK__FIELD(#member, desc, member, TK_FIELD_##type, help, NULL, NULL, TK__ABOVE_ZERO, 1e38)
#define TK_CHOICE_FIELD(desc, member, choices, help) \
    TK__FIELD(#member, desc, member, TK_FIELD_CHOICE, help, choices, NULL, 0, 0)
#define TK_SWITCH_FIELD(desc, member, help) /* a tk_optional: true, false or not given */ \
    TK__FIELD(#member, desc, member, TK_FIELD_OPTIONAL, help, "false|true", NULL, 0, 0)
#define TK_OBJECT_FIELD(desc, member, kind, help) \
    TK__FIELD(#member, desc, member, TK_FIELD_OBJECT, help, kind, NULL, 0, 0)
#define TK_GROUP_FIELD(desc, member, fields, help) \
    TK__FIELD(#member, desc, member, TK_FIELD_GROUP, help, NULL, fields, 0, 0)
#define TK_END_FIELDS {NULL, TK_FIELD_BOOL, 0, 0, 0, 0, NULL, NULL, NULL}
// clang-format on

/// Something that a config can name as its "type".
typedef struct tk_registration {
    /// "model", "layer", "dataset", "optimizer", "metric", "schedule", "algorithm", "callback",
    /// "logger", or a kind of your own
    const char *kind;
    const char *name; ///< with any aliases, as "EarlyStopper|EarlyStop"
    const char *help;
    const char *example; ///< a JSON object of just the options that it cannot do without, or NULL
    size_t desc_size;
    const tk_field *fields; ///< ending with TK_END_FIELDS; may be NULL
    /// Returns a new object. The texts in `desc` last only for the call; the objects in it are
    /// yours to keep or to release, unless the build fails.
    void *(*create)(tk_context *tk, const void *desc, void *user);
    void *user;
} tk_registration;

/// The parts that a config can name.
typedef struct tk_registry tk_registry;

/// The JSON of a run, with its overrides.
typedef struct tk_config tk_config;

/// Makes a registry that holds every built-in part.
TK_API tk_registry *tk_registry_create(tk_context *tk);

typedef struct tk_register_desc {
    const char *scope; ///< configs then call it "scope.Name"
    bool force;        ///< takes names that are in use, which is otherwise an error
} tk_register_desc;

/// Adds an entry. The struct is copied, but its texts and fields must outlive the registry.
TK_API void tk_register(tk_registry *registry, const tk_registration *entry,
                        const tk_register_desc *desc);

/// Entry number `index`, or NULL past the last. It is valid until the next tk_register.
TK_API const tk_registration *tk_registry_entry(const tk_registry *registry, int index);

/// Prints the keys of the entry with this name. With NULL it lists all entries.
TK_API void tk_print_registry(const tk_registry *registry, const char *name);

/// Builds one object of a kind from a JSON object with its "type" and options. `defaults` is NULL,
/// or another JSON object for the keys that the first leaves out, "type" included.
TK_API void *tk_build(const tk_registry *registry, const char *kind, const char *json,
                      const char *defaults);

/// Reads the JSON of a whole run, in UTF-8 or UTF-16. docs/config.md has its keys.
TK_API tk_config *tk_read_config(tk_context *tk, tk_source source);

/// Changes a config: "optimizer.lr=0.01,model.hidden=[64 32],callbacks.0.patience=3ep". Keys and
/// values are checked when the run is built.
TK_API void tk_override(tk_config *config, const char *overrides);

/// Overrides one key with a value that is taken whole, whatever commas or brackets it holds.
TK_API void tk_override_key(tk_config *config, const char *key, const char *value);

/// Builds the run that a config describes; tk_trainer_state has its model. The config's "seed",
/// "threads" and "memory_limit", if given, are applied to the context. A limit that the context
/// has already is only ever lowered.
TK_API tk_trainer *tk_build_trainer(const tk_registry *registry, tk_config *config);

/// Whether the last use of the config failed because of an override, and not of its file.
TK_API bool tk_override_failed(const tk_config *config);
