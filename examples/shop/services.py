"""A stand-in for a mail service, which the demo can break."""


class MailServer:
    def __init__(self) -> None:
        self.is_up = True
        self.sent: dict[str, tuple[str, str]] = {}

    def send(self, to: str, text: str, idempotency_key: str) -> None:
        if not self.is_up:
            raise ConnectionError("the mail server is down")
        self.sent.setdefault(idempotency_key, (to, text))


mail_server = MailServer()
