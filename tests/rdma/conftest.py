"""Guests for the tests in this folder."""

import contextlib

import pytest

from tests.rdma.guests import RING_OF_4, TRIANGLE, Guests
from tests.rdma.pool import Pool


@pytest.fixture(scope="session")
def pool():
    with contextlib.closing(Pool()) as kept:
        yield kept


@pytest.fixture
def borrow(pool, request):
    """Takes guests from the pool. A test that fails may leave them in any state, so they go."""
    failures = request.session.testsfailed
    names = []

    def take(name, boot):
        names.append(name)
        return pool.take(name, boot)

    yield take
    if request.session.testsfailed > failures:
        for name in names:
            pool.discard(name)


@pytest.fixture
def triangle(borrow):
    return borrow("triangle", lambda: Guests(TRIANGLE))


@pytest.fixture
def ring(borrow):
    return borrow("ring", lambda: Guests(RING_OF_4))
