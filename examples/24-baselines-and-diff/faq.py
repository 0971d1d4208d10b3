CURRENT = {"price": "A basic service costs 45 euros.", "hours": "We are open from 8 to 18."}
RELEASES = {"current": CURRENT, "next": {**CURRENT, "price": "A basic service costs very little."}}


def answer(request):
    return RELEASES[request["config"]["release"]][request["vars"]["topic"]]
