"""A Django shop in one file, which emails a receipt for each order that commits.

python django_shop.py setup
gunicorn --preload --workers 2 --threads 8 django_shop:application
python django_shop.py work
python django_shop.py relay     # for the outbox
"""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import msgspec
from django import forms
from django.conf import settings
from django.core.mail import send_mail
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections, connection, models, transaction
from django.http import HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from aioredisq import Delivery, Queue, QueueError

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    EMAIL_BACKEND="django.core.mail.backends.console.EmailBackend",
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": os.environ.get("DATABASE", "shop.db"),
            "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 20},
        }
    },
)
application = get_wsgi_application()
logger = logging.getLogger("shop")


class Order(models.Model):
    email = models.EmailField()
    cents = models.PositiveIntegerField()

    class Meta:
        app_label = "shop"


class Outbox(models.Model):
    """An order whose receipt is not known to be in the queue yet."""

    order = models.OneToOneField(Order, models.CASCADE)

    class Meta:
        app_label = "shop"


class Receipt(msgspec.Struct):
    order: int

    @property
    def id(self) -> str:
        return f"receipt-{self.order}"


receipts = Queue("receipts", Receipt)


# Taking orders


def push_on_commit(order: Order) -> None:
    """Never before the commit, when a worker could miss the row, and never after a rollback.
    But a crash or an outage just after the commit loses the receipt."""
    receipt = Receipt(order.pk)
    transaction.on_commit(lambda: receipts.sync.push(receipt, id=receipt.id), robust=True)


def write_to_outbox(order: Order) -> None:
    """The row commits with the order, so nothing is lost, and the request needs no Redis."""
    Outbox.objects.create(order=order)


@require_POST
def place_order(request: HttpRequest, enqueue: Callable[[Order], None]) -> JsonResponse:
    form = forms.modelform_factory(Order, fields=["email", "cents"])(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    with transaction.atomic():
        order = form.save()
        enqueue(order)
        if order.cents > 100_000:  # stands for any later step that can fail
            transaction.set_rollback(True)
            return JsonResponse({"error": "over the credit limit"}, status=402)
    return JsonResponse({"order": order.pk}, status=201)


urlpatterns = [
    path("orders", place_order, {"enqueue": push_on_commit}),
    path("outbox/orders", place_order, {"enqueue": write_to_outbox}),
]


# Background processes. In a project, these are management commands.


def send_receipt(receipt: Receipt) -> None:
    order = Order.objects.get(pk=receipt.order)
    send_mail(f"Receipt {order.pk}", f"You paid {order.cents} cents.", None, [order.email])


def fresh_connections(delivery: Delivery[Receipt], call_next: Callable[[], Any]) -> Any:
    """What Django does around a request. Plain middleware runs in the handler's thread."""
    close_old_connections()
    try:
        return call_next()
    finally:
        close_old_connections()


def work() -> None:
    signal.signal(signal.SIGTERM, lambda *_: receipts.stop())
    receipts.sync.consume(send_receipt, concurrency=8, middleware=[fresh_connections])


def relay() -> None:
    """Push, then delete. If it is killed in between, the ids make the second push harmless."""
    while True:
        orders = list(Outbox.objects.order_by("pk").values_list("order", flat=True)[:500])
        try:
            receipts.sync.push_many(map(Receipt, orders), id=lambda it: it.id, if_exists="ignore")
        except QueueError as error:
            logger.warning("The outbox waits: %s", error)
            orders = []
        if orders:
            Outbox.objects.filter(order__in=orders).delete()
        else:
            time.sleep(0.2)


def setup() -> None:
    with connection.schema_editor() as schema:
        schema.create_model(Order)
        schema.create_model(Outbox)


if __name__ == "__main__":
    commands = {"setup": setup, "work": work, "relay": relay}
    if len(sys.argv) != 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]]()
