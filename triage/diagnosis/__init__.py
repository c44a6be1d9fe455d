"""Turn the evidence about one attempt into a Verdict. Nothing here does I/O.

diagnose.py takes four steps, and each reads only what the steps before it have made:

1. facts/ sorts what the logs and the scheduler say by rank, and classes each exception.
2. state/ merges each rank's dump, lines and stack into a RankState, and builds the wait-for graph.
3. is_hung.py decides whether anything went wrong. If so, precedence.py tries the rules in causes/,
   which return Findings.
4. wording/ turns the Findings into sentences, advice and views.

For a job that still runs, live/ decides whether it hangs, and then uses the same steps.
"""
