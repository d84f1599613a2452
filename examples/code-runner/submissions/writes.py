with open("/var/tmp/answer", "w") as answer:
    answer.write("42")
