// Ownership. Every public handle starts with a tk__object, which counts its users: the program,
// until it calls tk_release, and any other object that needs it.
#pragma once

#include "base/memory.h"

typedef struct tk__object {
    tk_context *tk;
    void (*destroy)(void *object); // frees what the object holds, but not the object
    int users;
    bool held_by_program;
    struct tk__object *older; // the context's list of all that the program holds
    struct tk__object *newer;
} tk__object;

TK__PRIVATE void *tk__new_object(tk_context *tk, size_t size, void (*destroy)(void *)) {
    tk__object *object = (tk__object *)tk__allocate_zeroed(tk, 1, size);
    if (!object)
        return NULL;
    object->tk = tk;
    object->destroy = destroy;
    object->users = 1;
    object->held_by_program = true;
    object->older = tk->newest_object;
    if (object->older)
        object->older->newer = object;
    tk->newest_object = object;
    return object;
}

#define TK__NEW_OBJECT(tk, type, destroy) ((type *)tk__new_object(tk, sizeof(type), destroy))

// Starts a public function of an object. Returns its context, or NULL if it should do nothing.
TK__PRIVATE tk_context *tk__enter_object(const void *handle, const char *call) {
    tk_context *tk = handle ? ((const tk__object *)handle)->tk : NULL;
    return tk__enter(tk, call) ? tk : NULL;
}

TK__PRIVATE bool tk__check_object(tk_context *tk, const void *handle, const char *what) {
    return tk__check_given(tk, handle != NULL, what) &&
           tk__check(tk, ((const tk__object *)handle)->tk == tk, TK_ERR_ARGUMENT,
                     "%s belongs to another context", what);
}

TK__PRIVATE void tk__use(void *handle) {
    if (handle)
        ((tk__object *)handle)->users++;
}

TK__PRIVATE void tk__stop_using(void *handle) {
    tk__object *object = (tk__object *)handle;
    if (!object || --object->users > 0)
        return;
    if (object->destroy)
        object->destroy(object);
    tk__free(object->tk, object);
}

// A void * takes a context without complaint. It starts with NULL, and no object does.
TK__PRIVATE bool tk__refuse_context(void *handle) {
    if (!handle || *(tk_context **)handle)
        return false;
    tk_context *tk = (tk_context *)handle;
    if (tk__enter(tk, "tk_release"))
        tk__raise(tk, TK_ERR_ARGUMENT, "this is a context, not an object: end it with tk_destroy");
    return true;
}

TK_API void tk_release(void *object) {
    tk__object *self = (tk__object *)object;
    if (tk__refuse_context(object) || !self || !self->held_by_program)
        return;
    self->held_by_program = false;
    if (self->older)
        self->older->newer = self->newer;
    if (self->newer)
        self->newer->older = self->older;
    else
        self->tk->newest_object = self->older;
    tk__stop_using(self);
}

// Takes an object over from the program, so that it goes when its new user does.
TK__PRIVATE void tk__adopt(void *handle) {
    tk__use(handle);
    tk_release(handle);
}

// Ends a constructor: a half-made object is released, and the program gets NULL.
TK__PRIVATE void *tk__finish_object(tk_context *tk, void *handle) {
    if (!tk_failed(tk))
        return handle;
    tk_release(handle);
    return NULL;
}
