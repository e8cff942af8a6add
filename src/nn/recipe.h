// What a built-in module remembers of its making, so that it can be saved and made again.
#pragma once

#include "base/random.h"
#include "nn/module.h"

TK__PRIVATE uint64_t tk__mix_in(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = tk__subkey(hash, ((const uint8_t *)data)[i]);
    return tk__subkey(hash, size);
}

// A hash of the settings and the members' names, through all descendants. It changes when a member
// is added or a setting is written to, but not with the weights' values, ties or frozen flags.
TK__PRIVATE uint64_t tk__structure_hash(const tk_module *module) {
    uint64_t hash = tk__mix_in(0, module->settings, module->settings_size);
    TK__FOR_MEMBERS (member, module) {
        hash = tk__mix_in(hash, member->name, strlen(member->name));
        if (member->child)
            hash = tk__subkey(hash, tk__structure_hash(member->child));
    }
    return hash;
}

// Ends a built-in constructor. `desc` is what its registry entry takes, or NULL for zeros.
TK__PRIVATE tk_module *tk__seal(tk_context *tk, tk_module *module, const void *desc, size_t size) {
    if (module && !tk_failed(tk)) {
        module->recipe = tk__duplicate(tk, desc, size);
        module->fingerprint = tk__structure_hash(module);
    }
    return (tk_module *)tk__finish_object(tk, module);
}
