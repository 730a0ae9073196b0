"""Spares Triton's interpreter the work that changes no result, which is most of its time."""

from dataclasses import replace

from triton.runtime import interpreter


def hasten(patch):
    """For as long as the monkeypatch lasts."""
    patched, patch_language, launch = set(), interpreter._patch_lang, interpreter.GridExecutor.__call__
    types, find_type, builder = {}, interpreter._get_np_dtype, interpreter.interpreter_builder

    def once_a_module(function):
        """It patches the whole language anew at each call of a function within a kernel."""
        is_new = function.__module__ not in patched
        patched.add(function.__module__)
        return patch_language(function) if is_new else None

    def once_a_type(dtype):
        """It builds its table of NumPy's types at each look-up."""
        if (name := dtype.scalar.name) not in types:
            types[name] = find_type(dtype)
        return types[name]

    patch.setattr(interpreter, "_patch_lang", once_a_module)
    patch.setattr(interpreter.GridExecutor, "__call__", lambda *x, **o: patched.clear() or launch(*x, **o))
    patch.setattr(interpreter, "_get_np_dtype", once_a_type)
    # From 3.2 on it repeats each integer operation in 64 bits, and outside its debugging mode ignores what that shows.
    if hasattr(builder.options, "sanitize_overflow"):
        patch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
