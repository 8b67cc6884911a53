"""Imported by a fork server, so that its children find the kernels loaded. Starts no thread."""

import logging

import confluent_kafka.admin  # noqa: F401
import pyarrow.compute  # noqa: F401

import streamopt.data.readers.parser  # noqa: F401
from tests.stream import helpers, kills  # noqa: F401

logging.disable()
helpers.taught(helpers.records(10))
