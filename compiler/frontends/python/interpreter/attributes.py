"""Python's protocol for attributes, descriptors and special methods."""

from __future__ import annotations

import operator
import types
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.interpreter import (
    array_methods,
    array_objects,
    containers,
    effects,
    heap,
    lifting,
    natives,
    purity,
)
from opc.compiler.frontends.python.interpreter.containers import Dict, entries, written_entries
from opc.compiler.frontends.python.interpreter.flat import FlatIterator
from opc.compiler.frontends.python.interpreter.heap import adopt
from opc.compiler.frontends.python.interpreter.values import (
    MISSING,
    TRACED,
    Late,
    Proxy,
    call,
    example,
    has_type,
    is_host_array,
    is_instance,
    is_opcs,
    is_routine,
    leaves,
    resolved,
    session,
    type_of,
)
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime import _native, tree
from opc.runtime.errors import TraceError


@dataclass(frozen=True)
class Super:
    kind: type
    instance: Any


def _peek(kind: type, name: str) -> Any:
    """What the class has in the call being traced, with no guard."""
    return _native.find_in_class(kind, name, MISSING)


def class_attribute(kind: type, name: str, after: type | None = None) -> Any:
    bases = kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__
    for base in bases:
        if (written := written_entries(base).get(name, MISSING)) is not MISSING:
            return resolved(written)
        if name in vars(base) and name not in written_entries(base):
            break
    else:
        base = kind if not after else object
    owner = adopt(base if after or _is_local(kind) or _is_written(kind, name) else kind)
    if type(owner) is not Proxy or owner.is_local:
        found = _peek(base, name)
        return found if type(owner) is not Proxy else resolved(adopt(found))
    return heap.read(f"{base.__name__}.{name}", _native.find_in_class, owner.example, name, MISSING)


def _is_local(kind: type) -> bool:
    proxy = session().heap.proxies.get(id(kind))
    return proxy is not None and proxy.is_local


def _is_written(kind: type, name: str) -> bool:
    return any(name in written_entries(base) for base in kind.__mro__)


def _is_users(attribute: Any) -> bool:
    """Whether a class's attribute is, or wraps, Python code that must be followed."""
    attribute = example(attribute)
    if isinstance(attribute, property):
        return any(map(_is_users, (attribute.fget, attribute.fset, attribute.fdel)))
    if isinstance(attribute, classmethod | staticmethod):
        return _is_users(attribute.__func__)
    is_mixin = type(attribute) is types.FunctionType and purity.home(attribute) in _MIXINS
    is_jitted = isinstance(attribute, _native.Dispatcher)
    return purity.is_followed(attribute) or is_mixin or is_jitted


_MIXINS = "collections.abc", "numpy.lib.mixins", "torch.nn.modules.container"
"""Libraries' modules whose classes only pass on what they hold, which may be traced."""


def special(value: Any, name: str) -> Any:
    """A special method that a user has written, bound to the value; or else None."""
    kind = type(example(value))
    if not tree.is_python_class(kind) or has_type(value, (Late, *TRACED)) or is_opcs(value):
        return None
    if not _is_users(_peek(kind, name)) or (
        purity.is_library(kind) and not _is_local_record(value)
    ):
        return None
    return bind(class_attribute(kind, name), value, kind)


def _is_local_record(value: Any) -> bool:
    return is_instance(value) and value.is_local


def bind(attribute: Any, instance: Any, kind: type) -> Any:
    """Applies a descriptor. `instance` is `MISSING` for a lookup on the class itself."""
    real, is_bound = example(attribute), instance is not MISSING
    if isinstance(real, staticmethod):
        return get(attribute, "__func__")
    if isinstance(real, classmethod):
        return types.MethodType(get(attribute, "__func__"), adopt(kind))
    if type(real) is types.ClassMethodDescriptorType:
        return real.__get__(None, kind)
    if _peek(type(real), "__get__") is MISSING:
        return attribute
    if (getter := special(attribute, "__get__")) is not None:
        return call(getter, instance if is_bound else None, adopt(kind))
    if not is_bound:
        return attribute
    if isinstance(real, property):
        return call(get(attribute, "fget"), instance)
    if callable(real):
        return types.MethodType(attribute, instance)
    if type(instance) is Proxy and not instance.is_local:
        return natives.pure(type(real).__get__, attribute, instance)
    return resolved(adopt(real.__get__(example(instance), kind)))


def _no_attribute(value: Any, name: str) -> AttributeError:
    return AttributeError(f"{type_of(value).__name__!r} object has no attribute {name!r}")


def get(value: Any, name: str) -> Any:
    if has_type(value, TRACED):
        return array_methods.attribute(value, name)
    if type(value) is Late:
        return natives.pure(getattr, value, name, what=f"{value.source}.{name}")
    if type(value) is Super:
        return _through_super(value, name)
    try:
        hook = special(value, "__getattribute__")
        return get_plainly(value, name) if hook is None else call(hook, name)
    except AttributeError as error:
        if session().is_refusal(error):
            raise
        if (hook := special(value, "__getattr__")) is not None:
            return call(hook, name)
        kind = type(example(value))
        if _looks_up_items(kind):
            return call(_peek(kind, "__getattr__"), value, name)
        if _is_local_record(value) and (inherited := _peek(kind, "__getattr__")) is not MISSING:
            return resolved(adopt(inherited(example(value), name)))  # As from `nn.Module`.
        if lifting.converts_to_array(value) and not name.startswith("_"):
            return get(lifting.as_array(value), name)
        raise


def _looks_up_items(kind: type) -> bool:
    """Whether its `__getattr__`, though no user's, must see the overlay of a dict."""
    hook = _peek(kind, "__getattr__")
    is_dicts = type(hook) is types.FunctionType and issubclass(kind, dict)
    return tree.is_python_class(kind) and (is_dicts or type(hook) in purity.NATIVE_METHODS)


def _through_super(found: Super, name: str) -> Any:
    real = example(found.instance)
    is_class = isinstance(real, type) and issubclass(real, found.kind)
    kind = real if is_class else type(real)
    if (attribute := class_attribute(kind, name, found.kind)) is MISSING:
        raise AttributeError(f"'super' object has no attribute {name!r}")
    return bind(attribute, MISSING if is_class else found.instance, kind)


def get_plainly(value: Any, name: str) -> Any:
    """As `object.__getattribute__`."""
    real = example(value)
    kind = type(real)
    if name == "__class__" and not has_type(value, TRACED):
        return adopt(kind)
    if type(value) is not Proxy:
        if purity.is_library(kind) or is_opcs(value):
            return _of_constant(value, name)
        return _by_protocol(value, name)
    if kind is types.ModuleType:
        return _of_module(value, name)
    if isinstance(real, type):
        return _of_class(value, name)
    peeked = _peek(kind, name)
    if value.is_local:
        if _is_method(peeked) or not purity.is_library(kind):
            return _by_protocol(value, name)
        if is_instance(value) or kind is types.FunctionType:
            return resolved(adopt(getattr(real, name)))
        return natives.pure(getattr, value, name)
    return _of_outside(value, name, peeked)


def _of_constant(value: Any, name: str) -> Any:
    peeked = _peek(type(value), name)
    if type(peeked) in purity.NATIVE_METHODS and not isinstance(value, type):
        return types.MethodType(peeked, value)
    if id(value) in session().handles and peeked is MISSING:
        return _of_outside(_outside(value), name, peeked)
    return resolved(adopt(getattr(value, name)))


def _outside(value: Any) -> Proxy:
    """A library's function or an object of opc's, as a place for a user's own attributes."""
    return Proxy(
        value, session().handles.get(id(value), value), purity.name_of(value), is_fresh=False
    )


def _of_module(module: Proxy, name: str) -> Any:
    real, source = module.example, f"{module.source}.{name}"
    is_library = purity.is_library_module(real.__name__)
    if is_library and name not in vars(real):
        with context.active(None):
            hasattr(real, name)  # It may load the name on first use.
    # A library keeps its functions, whatever a waiting call may do to its other variables.
    scope, found = vars(real), MISSING
    is_kept = is_library and is_routine(scope.get(name)) and name not in written_entries(scope)
    if not (is_kept and id(scope) in session().heap.unsettled):
        found = Dict(heap.constant(scope), f"{module.source}.").get(name, MISSING)
    if found is MISSING:
        found = heap.read(source, getattr, module.operand, name)
    return heap.pin(found) if is_library else found  # `np.pi` is no data.


def _of_class(proxy: Proxy, name: str) -> Any:
    kind = proxy.example
    peeked, on_metaclass = _peek(kind, name), _peek(type(kind), name)
    if _is_users(on_metaclass) and (peeked is MISSING or isinstance(on_metaclass, property)):
        return _by_protocol(proxy, name)
    is_own = peeked is not MISSING and not hasattr(on_metaclass, "__set__")
    if (is_own and not hasattr(kind, "_member_map_")) or _is_written(kind, name):
        if (attribute := class_attribute(kind, name)) is not MISSING:
            return bind(attribute, MISSING, kind)
    if proxy.is_local:
        return resolved(adopt(getattr(kind, name)))
    return heap.read(f"{proxy.source}.{name}", getattr, proxy.operand, name)


def _is_data_descriptor(attribute: Any) -> bool:
    kind = type(example(attribute))
    return _peek(kind, "__set__") is not MISSING or _peek(kind, "__delete__") is not MISSING


def _by_protocol(value: Any, name: str) -> Any:
    """For what the function made, whose own fields the trace has."""
    real = example(value)
    kind = type(real)
    if not _is_data_descriptor(_peek(kind, name)) and not isinstance(real, type):
        if name in (fields := _own_dict(real)):
            return resolved(adopt(fields[name]))
    if (attribute := class_attribute(kind, name)) is MISSING:
        raise _no_attribute(value, name)
    return bind(attribute, value, kind)


def _own_dict(real: Any) -> Any:
    try:
        return object.__getattribute__(real, "__dict__")
    except AttributeError:
        return _NO_FIELDS


_NO_FIELDS: dict[str, Any] = {}


def _namespace(real: Any, name: str) -> Any:
    """What an attribute's overlay belongs to: the object's dict, so that `vars` sees it too."""
    if isinstance(real, type) or _is_data_descriptor(_peek(type(real), name)):
        return real
    return _own_dict(real)


def _of_outside(proxy: Proxy, name: str, peeked: Any) -> Any:
    real, source = proxy.example, f"{proxy.source}.{name}"
    kind, written = type(real), written_entries(_namespace(real, name))
    if written.get(name, MISSING) is not MISSING:
        return resolved(written[name])
    is_own = name in _own_dict(real) and name not in written and not _is_data_descriptor(peeked)
    if not is_own and (name in written or _is_written(kind, name) or _must_follow(peeked)):
        return _from_class(proxy, name, was_deleted=name in written)
    if not is_own and purity.is_library(kind) and _is_method(peeked):
        return types.MethodType(peeked, proxy)
    if type(peeked).__name__ == "_tuplegetter":
        return containers.method(tuple.__getitem__, proxy, [kind._fields.index(name)], {})
    is_computed = isinstance(peeked, property | types.GetSetDescriptorType) and name[:2] != "__"
    hooks = _peek(kind, "__getattr__"), _peek(kind, "__getattribute__")
    is_hooked = any(map(_is_users, hooks)) or _looks_up_items(kind)
    if not (is_hooked or is_own) and peeked is MISSING and hooks[0] is not MISSING:
        is_computed = bool(session().heap.deferred)  # A library's hook may read what they write.
    if is_computed or id(real) in session().heap.unsettled:
        found = natives.pure(getattr, proxy, name, what=source)
        return containers.opened(found) if is_host_array(proxy) else found
    return heap.read(source, object.__getattribute__ if is_hooked else getattr, proxy.operand, name)


def _is_method(attribute: Any) -> bool:
    is_python = type(attribute) is types.FunctionType or purity.is_compiled_function(attribute)
    return type(attribute) in purity.NATIVE_METHODS or (is_python and is_routine(attribute))


def _must_follow(descriptor: Any) -> bool:
    """A Program may let a cached property fill its cache, which is no effect to speak of."""
    if type(descriptor).__name__ == "cached_property" and session().is_snapshot:
        return False
    is_property = isinstance(descriptor, property) and _is_users(descriptor)
    return is_property or purity.is_followed(_peek(type(descriptor), "__get__"))


def _from_class(proxy: Proxy, name: str, *, was_deleted: bool) -> Any:
    attribute = class_attribute(kind := type(proxy.example), name)
    if attribute is MISSING or (was_deleted and _is_data_descriptor(attribute)):
        raise _no_attribute(proxy, name)
    if not (was_deleted or _is_data_descriptor(attribute)) and hasattr(proxy.example, "__dict__"):
        Dict(get_plainly(proxy, "__dict__")).get(name)  # A guard that the object does not hide it.
    return bind(attribute, proxy, kind)


def put(value: Any, name: str, *item: Any) -> None:
    """Sets an attribute, or with no item deletes it."""
    kind, method = type(example(value)), "__setattr__" if item else "__delattr__"
    if (hook := special(value, method)) is not None:
        call(hook, name, *item)
        return
    hook = _peek(kind, method)
    # Such as that of PyTorch's modules, and `__setattr__ = dict.__setitem__`.
    is_librarys = type(_peek(kind, "__setattr__")) is types.FunctionType and is_instance(value)
    is_borrowed = type(hook) in purity.NATIVE_METHODS and not hook.__name__.endswith("attr__")
    if is_librarys or is_borrowed:
        call(hook, value, name, *item)
    else:
        put_plainly(value, name, *item)


def put_plainly(value: Any, name: str, *item: Any) -> None:
    """As `object.__setattr__` and `object.__delattr__`."""
    real, native = example(value), setattr if item else delattr
    kind = type(real)
    peeked, base = _peek(kind, name), type if isinstance(real, type) else object
    plain = base.__setattr__ if item else base.__delattr__
    is_field = not _is_data_descriptor(peeked) or type(peeked) is types.MemberDescriptorType
    if type(value) is Tracer and name == "shape" and item:
        array_objects.assign_shape(value, *item)
    elif item and name == "flat" and type_of(value) is np.ndarray and _is_traced(value, *item):
        FlatIterator(value)[...] = item[0]
    elif item and _is_part(real, name):
        call(operator.setitem, get(value, name), ..., *item)
    elif has_type(value, TRACED):
        lifting.traced(native, (value, name, *item), {})
    elif kind is types.ModuleType:
        scope = Dict(heap.constant(vars(real)), f"{value.source}.")
        (operator.setitem if item else operator.delitem)(scope, name, *item)
    elif isinstance(peeked, property) and _is_users(peeked):
        if (function := get(class_attribute(kind, name), "fset" if item else "fdel")) is None:
            raise AttributeError(f"property {name!r} of {kind.__name__!r} object has no setter")
        call(function, value, *item)
    elif purity.is_followed(_peek(type(peeked), hook := "__set__" if item else "__delete__")):
        call(special(class_attribute(kind, name), hook), value, *item)
    elif id(value) in session().handles or is_routine(value):
        _write(_outside(value), name, plain, item)
    elif not has_type(value, Proxy):
        is_slot = type(peeked) is types.MemberDescriptorType
        if is_slot and has_type(value, purity.CONTAINERS) and session().trace.is_in_body:
            raise _on_some_paths(f"{kind.__name__}.{name}")
        (native if purity.is_library(kind) else plain)(value, name, *item)
    elif value.is_local and (is_instance(value) or isinstance(real, type | types.FunctionType)):
        is_restored = base is not type and (is_field or is_instance(value))
        if not is_restored and value.born < session().trace.scope.since:
            raise _on_some_paths(f"{value.source}.{name}")
        # Python checks the class of what goes in a place such as `__name__`.
        convert = heap.pin if not is_field else as_class_attribute if base is type else resolved
        plain(
            real,
            name,
            *(containers.opened(convert(x)) if not is_field else convert(x) for x in item),
        )
    elif type(value) is Late or value.is_local or value.memory or not is_field:
        natives.pure(native, value, name, *item)
    elif purity.native_base(kind).__setattr__.__objclass__ not in _PLAIN_WRITERS:
        natives.pure(native, value, name, *item)  # Such as `threading.local`, which has no dict.
    else:
        _write(value, name, plain, item)


_PLAIN_WRITERS = object, type, types.SimpleNamespace, types.ModuleType, BaseException, partial


def _on_some_paths(attribute: str) -> TraceError:
    return TraceError(
        f"{attribute} is set in a loop or a branch of the program, which cannot carry it; keep the "
        "value in a variable, or in an attribute of a plain object"
    )


def _is_traced(*values: Any) -> bool:
    return any(has_type(x, TRACED) for x in leaves(values))


def _is_part(array: Any, name: str) -> bool:
    """Whether assigning to the attribute writes the elements of a NumPy array."""
    is_plain = type(array) is np.ndarray
    return is_plain and (name == "real" or (name == "imag" and array.dtype.kind == "c"))


def as_class_attribute(value: Any) -> Any:
    """In a class that the trace makes, Python's own machinery must find real functions."""
    is_function = type(example(value)) is types.FunctionType and getattr(value, "is_local", False)
    return example(value) if is_function or isinstance(example(value), type) else value


def _write(proxy: Proxy, name: str, plain: Any, item: tuple[Any, ...]) -> None:
    real = proxy.example
    has_place = hasattr(real, "__dict__") or _is_data_descriptor(_peek(type(real), name))
    if not has_place:
        raise _no_attribute(proxy, name)
    if not item:
        get_plainly(proxy, name)  # It raises if there is nothing to delete.
    overlay = entries(namespace := _namespace(real, name))
    source = f"{proxy.source}.{name}"
    store = overlay.store(name, source, lambda: _old(proxy, name), is_deleted=not item)
    overlay.put(name, item[0] if item else MISSING)
    overlay.moved.update([] if item else [name])
    effects.write(proxy, namespace, source, plain, proxy, name, *item, store=store)


def _old(proxy: Proxy, name: str) -> Any:
    try:
        return get_plainly(proxy, name)
    except AttributeError:
        return MISSING
