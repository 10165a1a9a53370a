"""What the tests of the Order tab share with their fixtures."""

import json
import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

MARKUP = '<img src="x.png"><b>no</b>'
WIDE = {"width": 1400, "height": 900}


def eventually(find):
    for _ in range(1200):
        if found := find():
            return found
        time.sleep(0.1)
    raise TimeoutError


def get(server, route):
    try:
        return json.load(build_opener(ProxyHandler({})).open(server + route))
    except HTTPError as error:
        return json.load(error) if error.code == 400 else None
