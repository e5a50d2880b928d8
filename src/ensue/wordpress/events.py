"""What a site tells us. Each event carries the state as it was when its hook fired."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from ensue.messages import Change, Event


class User(Struct, frozen=True, kw_only=True):
    id: int
    login: str
    email: str
    display_name: str
    url: str
    roles: list[str]
    registered: datetime | None


class Post(Struct, frozen=True, kw_only=True):
    id: int
    type: str
    status: str
    title: str
    slug: str
    content: str
    excerpt: str
    author_id: int
    parent_id: int
    date: datetime | None
    """None for a draft that has never been given one."""


class Comment(Struct, frozen=True, kw_only=True):
    id: int
    post_id: int
    parent_id: int
    user_id: int
    """0 for a visitor."""
    type: str
    status: str
    """approved, pending, spam or trash."""
    author: str
    email: str
    content: str


class WordPressEvent(Event, name="wordpress.Event"):
    """The base of them all."""


class UserRegistered(WordPressEvent, name="wordpress.UserRegistered"):
    user: User


class UserLoggedIn(WordPressEvent, name="wordpress.UserLoggedIn"):
    user: User


class UserUpdated(WordPressEvent, name="wordpress.UserUpdated"):
    user: Change[User]


class PostSaved(WordPressEvent, name="wordpress.PostSaved"):
    """Not of a revision, an auto-draft or an attachment. A new post has no `old`."""

    post: Change[Post | None]


class PostStatusChanged(WordPressEvent, name="wordpress.PostStatusChanged"):
    """A post that has just been made comes from "new" or "auto-draft"."""

    post: Post
    old: str
    new: str


class CommentPosted(WordPressEvent, name="wordpress.CommentPosted"):
    comment: Comment


class HookFired(WordPressEvent, name="wordpress.HookFired"):
    """A forwarded hook that has no class of its own."""

    hook: str
    args: dict[str, Any]


class WooWebhook(WordPressEvent, name="wordpress.WooWebhook"):
    topic: str
    """As in order.created. WooCommerce signs only `data`."""
    source: str
    data: dict[str, Any]


READY: dict[str, type[WordPressEvent]] = {
    cls.__name__: cls
    for cls in (
        *(UserRegistered, UserLoggedIn, UserUpdated),
        *(PostSaved, PostStatusChanged, CommentPosted),
    )
}
"""Those that the plugin knows how to record."""
