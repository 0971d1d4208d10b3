def answer(request):
    return "Turn it clockwise, since it has a left-hand thread."
