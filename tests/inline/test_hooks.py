"""Actions and filters: order, arguments, and changes during a dispatch."""

import functools

import pytest

from ensue import ConfigurationError, Hooks


@pytest.fixture
def hooks():
    return Hooks()


@pytest.fixture
def heard():
    return []


@pytest.fixture
def note(heard):
    """`note("a")` is always the same callback, which records that it ran."""
    return functools.cache(lambda word: lambda: heard.append(word))


def test_lower_order_runs_first_and_ties_as_added(hooks, heard, note):
    for word, order in [("last", 11), ("z", 10), ("first", -3), ("a", 10), ("z", 10)]:
        hooks.add_action("saved", note(word), order)
    assert hooks.do_action("saved") is None
    assert heard == ["first", "z", "a", "last"]


def test_a_filter_replaces_only_the_value(hooks):
    assert hooks.apply_filters("title", "kept", 7) == "kept"
    hooks.add_filter("title", lambda title, post: f"{title}#{post}")
    hooks.add_filter("title", lambda title: title.upper())
    hooks.add_filter("title", lambda title, post: (title, post))
    assert hooks.apply_filters("title", "hi", 7) == ("HI#7", 7)
    hooks.add_filter("title", lambda: None)
    assert hooks.apply_filters("title", "hi", 7) is None


@pytest.mark.parametrize("args", [(), (1,), (1, 2, 3)])
@pytest.mark.parametrize("accepted", [None, 0, 1, 2, 9])
def test_accepted_args_cuts_the_arguments(hooks, heard, args, accepted):
    hooks.add_action("saved", lambda *got: heard.append(got), accepted_args=accepted)
    hooks.do_action("saved", *args)
    assert heard == [args[:accepted]]


def test_a_callback_gets_no_more_than_it_takes(hooks, heard):
    hooks.add_action("saved", heard.append, accepted_args=3)
    hooks.add_action("saved", lambda a, b=0, *, c=0: heard.append((a, b, c)))
    hooks.add_action("saved", functools.partial(lambda tag, a: heard.append((tag, a)), "tag"))
    hooks.do_action("saved", 1, 2, 3)
    assert heard == [1, (1, 2, 0), ("tag", 1)]


def test_a_builtin_with_no_signature_gets_one_argument(hooks):
    hooks.add_filter("one", int)
    hooks.add_filter("two", int, accepted_args=2)
    assert (hooks.apply_filters("one", "11", 2), hooks.apply_filters("two", "11", 2)) == (11, 3)


def test_decorators_return_the_function(hooks):
    @hooks.add_filter("price", order=0)
    @hooks.add_filter("price")
    def double(price):
        return price * 2

    assert (double(1), hooks.apply_filters("price", 1)) == (2, 4)


def test_has_and_remove_go_by_order(hooks, heard):
    assert hooks.has_action("saved") is False
    hooks.add_action("saved", heard.append, 5)
    hooks.add_action("saved", heard.append, 0)
    assert hooks.has_filter("saved") is True
    assert repr(hooks.has_action("saved", heard.append)) == "0"
    assert hooks.remove_action("saved", heard.append) is False
    assert hooks.remove_action("saved", heard.append, 0) is True
    assert hooks.has_action("saved", heard.append) == 5
    hooks.add_action("saved", repr)
    hooks.remove_all_actions("saved", 5)
    assert hooks.has_action("saved", heard.append) is False
    assert hooks.has_action("saved")
    hooks.remove_all_filters("saved")
    assert not hooks.has_action("saved")


def test_only_changes_to_later_orders_count_in_this_run(hooks, heard, note):
    def meddle():
        for order in (5, 10, 15):
            hooks.add_action("saved", note(f"added {order}"), order)
            hooks.remove_action("saved", note(f"old {order}"), order)

    hooks.add_action("saved", meddle)
    for order in (5, 10, 15):
        hooks.add_action("saved", note(f"old {order}"), order)
    hooks.do_action("saved")
    assert heard == ["old 5", "old 10", "added 15"]
    hooks.do_action("saved")
    assert heard[3:] == ["added 5", "added 10", "added 15"]


def test_emptying_the_running_order_skips_nothing(hooks, heard, note):
    hooks.add_action("saved", note("before"), 1)
    hooks.add_action("saved", lambda: hooks.remove_all_actions("saved", 10))
    hooks.add_action("saved", note("after"), 20)
    hooks.do_action("saved")
    assert heard == ["before", "after"]


def test_a_hook_that_is_emptied_and_refilled_goes_on(hooks, heard, note):
    @hooks.add_action("saved")
    def hand_over():
        hooks.remove_all_actions("saved")
        hooks.add_action("saved", note("heir"), 20)

    hooks.do_action("saved")
    assert heard == ["heir"]


def test_each_level_of_recursion_has_its_own_place(hooks, heard):
    hooks.add_action("count", lambda n: n and hooks.do_action("count", n - 1))
    hooks.add_action("count", heard.append, 20)
    hooks.do_action("count", 2)
    assert heard == [0, 1, 2]


def test_all_runs_first_with_everything_and_changes_nothing(hooks, heard, note):
    hooks.add_action("saved", note("own"), -99)
    hooks.add_action("all", lambda *got: heard.append((hooks.current_action(), got)), 10, 1)
    hooks.do_action("saved", 1, 2)
    assert hooks.apply_filters("title", "hi") == "hi"
    assert heard == [("saved", ("saved", 1, 2)), "own", ("title", ("title", "hi"))]


def test_counters_are_apart_and_rise_first(hooks):
    hooks.do_action("title")
    hooks.do_action("title")
    hooks.add_filter("title", lambda: hooks.did_filter("title"))
    assert hooks.apply_filters("title", None) == 1
    assert (hooks.did_action("title"), hooks.did_action("other")) == (2, 0)


def test_the_stack_holds_this_registrys_hooks_until_they_end(hooks, heard):
    other = Hooks()
    hooks.add_action("outer", lambda: hooks.apply_filters("inner", 0))
    hooks.add_filter("inner", lambda: other.do_action("foreign"))

    @other.add_action("foreign")
    def look():
        heard.append(hooks.current_filter())
        heard.extend(map(hooks.doing_action, (None, "outer", "inner", "foreign")))
        raise KeyError("broken")

    hooks.add_action("outer", lambda: heard.append("too late"))
    with pytest.raises(KeyError, match="broken"):
        hooks.do_action("outer")
    assert heard == ["inner", True, True, True, False]
    assert hooks.doing_action() is hooks.current_action() is other.doing_filter() is False


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda hooks: hooks.add_action(len), "not builtin_function"),
        (lambda hooks: hooks.add_action("saved ", len), "no space at either end"),
        (lambda hooks: hooks.do_action(7), "not int"),
        (lambda hooks: hooks.add_action("saved", None), "must be a function"),
        (lambda hooks: hooks.add_action("saved", 20), "order="),
        (lambda hooks: hooks.add_action("saved", len, "5"), "order must be an int"),
        (lambda hooks: hooks.remove_action("saved", len, "5"), "order must be an int"),
        (lambda hooks: hooks.add_action("saved", len, 5, -1), "accepted_args must"),
        (lambda hooks: hooks.add_action("saved", lambda a, b: 0, 5, 1), "Leave accepted_args"),
        (lambda hooks: hooks.add_action("saved", lambda *, user: 0), "nothing would fill user"),
        (lambda hooks: hooks.add_action("saved", lambda: (yield)), "Remove its `yield`"),
        (lambda hooks: hooks.declare_filter("title", "A title.", {}), "needs an argument"),
        (lambda hooks: hooks.declare_action("saved", "Saved.", ["id"]), "a dict"),
        (lambda hooks: hooks.declare_action("all", "All.", {}), "every hook"),
    ],
)
def test_misuse_is_refused_and_leaves_nothing(hooks, misuse, words):
    with pytest.raises(ConfigurationError, match=words):
        misuse(hooks)
    assert hooks.catalogue() == []


def test_a_callback_must_fit_the_declaration_whichever_comes_first(hooks):
    def greedy(user, role): ...

    hooks.declare_action("early", "Declared first.", {"user": "Who."})
    with pytest.raises(ConfigurationError, match=r"greedy needs .* early\(user\)"):
        hooks.add_action("early", greedy)
    assert not hooks.has_action("early")

    hooks.add_action("late", greedy)
    with pytest.raises(ConfigurationError, match=r"greedy needs .* late\(user\)"):
        hooks.declare_action("late", "Declared second.", {"user": "Who."})


def test_a_hook_can_be_declared_again_only_alike(hooks):
    hooks.declare_filter("title", "A title.", {"title": "The text."})
    hooks.declare_filter("title", "A title.", {"title": "The text."})
    with pytest.raises(ConfigurationError, match="already declared"):
        hooks.declare_action("title", "A title.", {"title": "The text."})


def test_the_catalogue_has_declared_and_undeclared_hooks(hooks):
    hooks.declare_filter("title", "A title.", {"title": "The text."})
    hooks.add_action("saved", len, 20)
    hooks.add_action("saved", functools.partial(max, "secret"), 5)
    saved, title = hooks.catalogue()
    assert (title.kind, title.arguments, title.callbacks) == ("filter", {"title": "The text."}, ())
    assert saved.kind is None
    assert [(c.name, c.order) for c in saved.callbacks] == [
        ("builtins.max", 5),
        ("builtins.len", 20),
    ]
