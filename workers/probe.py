"""A health check for an image without curl: succeed if the given URL answers with success."""

import sys
from urllib.request import ProxyHandler, build_opener

if __name__ == "__main__":
    build_opener(ProxyHandler({})).open(sys.argv[1], timeout=4).close()
