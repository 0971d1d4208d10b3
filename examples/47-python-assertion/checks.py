def short_sentences(request):
    """A bare boolean would do, but a reason shows in the report."""
    longest = max(len(sentence.split()) for sentence in request["output"].split("."))
    return {"pass": longest <= request["config"]["max_words"], "reason": f"the longest sentence has {longest} words"}
