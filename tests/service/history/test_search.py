"""What a search finds, through the route behind `incidents list`."""

import pytest

from tests.service.history.conftest import DAY, HOUR, WEDNESDAY, stalled_at
from triage.client import Refused

NOON = WEDNESDAY + 12 * HOUR


def test_a_search_finds_by_id_name_number_day_and_host_in_any_case(site, fleet):
    fleet.end("3", NOON, stalled_at(NOON), name="Größe_100%", user="Ann")
    fleet.end("71", NOON + DAY, stalled_at(NOON, 1), user="ann", announced={"alias": "70_1"})
    fleet.end("team/Llama", NOON + 2 * DAY, stalled_at(NOON, 0), name="Llama", user="Ärger")
    expected = [
        ({"search": "3"}, [3, 1]),
        ({"search": " #3 "}, [3]),
        ({"search": "Incident 2"}, [2]),
        ({"search": "7"}, []),
        ({"search": "70"}, [2]),
        ({"search": "70_1"}, [2]),
        ({"search": "TEAM/llama"}, [3]),
        ({"search": "GRÖSSE"}, [1]),
        ({"search": "%"}, [1]),
        ({"search": "_"}, [1]),
        ({"search": "9" * 40}, []),
        ({"user": "Ann"}, [1]),
        ({"user": "ANN"}, [2, 1]),
        ({"user": "äRGER"}, [3]),
        ({"user": "' OR 1=1 --\0"}, []),
        ({"since": "2030-01-10"}, [3, 2]),
        ({"until": "2030-01-10"}, [2, 1]),
        ({"since": "2030-01-10", "until": "2030-01-10"}, [2]),
        ({"host": "N4"}, [3, 2, 1]),
        ({"host": "n_"}, []),
        ({"blamed_on": "N4"}, []),
        ({"blamed_on": "N[2-9]"}, [2, 1]),
        ({"blamed_on": "n1 n3,x"}, [3, 1]),
        ({"blamed_on": "n[1-20000]", "cause": "rank_stalled", "limit": 1}, [3]),
    ]
    for query, numbers in expected:
        found = site.admin.get("/incidents", list, **query)
        assert [incident["id"] for incident in found] == numbers, query
    assert site.admin.get("/hosts", list, host=["n[1", "n[1-2]", "N1", ""]) == []
    with pytest.raises(Refused, match="at most 20,000 hosts"):
        site.admin.get("/incidents", list, host="n[0-20000]")
