def answer(request):
    """May be async, and may return a whole reply such as {"output": ..., "usage": ...}."""
    ratio = request["vars"]["front"] / request["vars"]["rear"]
    return f"The wheel turns {ratio:.{request['config']['decimals']}f} times for each turn of the pedals."
