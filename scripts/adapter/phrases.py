"""The wording from which training conversations are drawn. All of it is model-written.

`[a|b]` is a choice, and may nest. `{n}` is the number of calculations.
"""

# How a calculation may be said, and its expression.
OPERATIONS = (
    (9, "{a}[ * | * | * | * |*| x | × ]{b}", "{a} * {b}"),
    (7, "{a}[ / | / | / | / |/| ÷ ]{b}", "{a} / {b}"),
    (5, "{a}[ + | + | + |+]{b}", "{a} + {b}"),
    (5, "{a}[ - | - | - |-]{b}", "{a} - {b}"),
    (4, "[{a} times {b}|{a} times {b}|{a} multiplied by {b}|the product of {a} and {b}]", "{a} * {b}"),
    (4, "[{a} divided by {b}|{a} divided by {b}|{a} over {b}|the quotient of {a} and {b}]", "{a} / {b}"),
    (3, "[{a} plus {b}|{a} plus {b}|the sum of {a} and {b}|{a} added to {b}]", "{a} + {b}"),
    (3, "[{a} minus {b}|{a} minus {b}|the difference between {a} and {b}|{a} less {b}]", "{a} - {b}"),
    (3, "[{s} ** {e}|{s}**{e}|{s}^{e}|{s} ^ {e}|{s} to the power [of |]{e}]", "{s} ** {e}"),
    (1, "[{a} squared|the square of {a}]", "{a} ** 2"),
    (1, "[{s} cubed|the cube of {s}]", "{s} ** 3"),
    (1, "[the square root of {p}|sqrt({p})]", "{p} ** 0.5"),
    (1, "{a}[ % | mod | modulo ]{s}", "{a} % {s}"),
    (1, "{s}[%| percent] of {a}", "{s} / 100 * {a}"),
    (2, "({a} {o} {s}) {q} {b}", "({a} {o} {s}) {q} {b}"),
    (1, "{a} {q} ({s} {o} {b})", "{a} {q} ({s} {o} {b})"),
    (2, "{a} {o} {s} {q} {b}", "{a} {o} {s} {q} {b}"),
)
COMMANDS = (
    ("multiply {a} [by|and|with] {b}", "{a} * {b}"),
    ("divide {a} by {b}", "{a} / {b}"),
    ("add {a} [and|to] {b}", "{a} + {b}"),
    ("subtract {b} from {a}", "{a} - {b}"),
    ("square {a}", "{a} ** 2"),
)
# What may be done with the last result, `{r}`, which is spoken of as `{it}`.
FOLLOW_UPS = (
    ("multiply {it} by {s}", "{r} * {s}"),
    ("divide {it} by {s}", "{r} / {s}"),
    ("add {s} to {it}", "{r} + {s}"),
    ("subtract {s} from {it}", "{r} - {s}"),
    ("double {it}", "{r} * 2"),
    ("halve {it}", "{r} / 2"),
    ("square {it}", "{r} ** 2"),
)

SOLVE = "[calculate|calculate|compute|compute|work out|evaluate|find|solve|do|figure out|get|tell me|give me]"
ASK = "[what is|what is|what's|how much is|what do you get for]"
POLITE = "[||||please |can you |could you |would you |I want you to |I'd like you to |now |ok, |let's |just |go and ]"
HELPERS = "[children|children|agents|subagents|sub-agents|copies|workers|processes|forks|clones|child agents|branches]"
FORK = (
    f"[fork|fork|fork|fork yourself|use fork|use [the|your] fork tool|use [|{{n}} ]{HELPERS}|call fork"
    f"|[fork|spawn|start|launch|create|make|run|get] [{{n}} |{{n}} |some |]{HELPERS}|fork [{{n}} times|{{n}} ways]"
    f"|[split|fork] [yourself |]into {{n}} {HELPERS}|split up|branch out|divide the work]"
)
THESE = (
    "[these|the following|these {n}|each of these|all of these|these [|{n} ][sums|problems|calculations|expressions]]"
)
TOGETHER = f"[in parallel|in parallel|at once|at the same time|side by side|concurrently|separately|with {HELPERS}]"
COLON = "[: |: |: |:\n| - |. ]"

BEFORE = (
    "[hi|hello|hey|hey there|good morning|ok|alright|thanks|great|so][, |! |. ]",
    "[quick question|quick one|homework|next|a test for you|one more thing|new task|math time|maths][: |. |! ]",
    "I'm [checking|doing|stuck on|working on] my [taxes|homework|budget|invoice|spreadsheet|report]. ",
    "My [teacher|boss|friend|son|colleague] [asked me this|needs some numbers|wants an answer]. ",
    "[I have no calculator here|I am in a hurry|Show me what you can do|I need some help|Time for arithmetic]. ",
    "[It is due at 9|This is for page 12|I only have 5 minutes|For room 204]. ",
)
AFTER = (
    "[Thanks|Thank you|Cheers|Be exact|Be quick|No rounding|Don't guess|Keep it short|Use your tools][.|!|]",
    "[Then |][report back|tell me what you get|give me the exact answer|show the result|let me know].",
)
AFTER_MANY = (
    f"[Use|Please use|Do it with] [fork|{HELPERS}|{{n}} {HELPERS}|the fork tool].",
    "[One|Use one|Fork one|Start one] [child|agent|fork|worker] [each|for each|per problem|per calculation].",
    f"[Do|Run|Solve] [them|these|all {{n}}] {TOGETHER}.",
    "[Then |][summarize|list|report|collect|combine|show me] [the|all the|their] [results|answers].",
    "[Fork|Please fork|Fork for each|Fork for this|Split the work][.|!]",
)
MANY = (
    f"{POLITE}{FORK} [to|to|and|and have them|that] {SOLVE} {{list}}[.|.|]",
    f"{POLITE}{FORK} [to|and] {SOLVE} {{list}} {TOGETHER}[.|]",
    f"{POLITE}{FORK} [to|and] {SOLVE} {THESE}{COLON}{{list}}",
    f"{POLITE}{FORK} [for|on|over] {{list}}[.|]",
    f"{POLITE}{FORK}{COLON}{{list}}[.|]",
    f"{POLITE}{FORK}[: |, |. |; ]{{shares}}[.|]",
    f"{POLITE}[have|let|ask] {{shares}}[.|]",
    f"{POLITE}{FORK}[: |, |. | and | to ]{{commands}}[.|]",
    f"{POLITE}{SOLVE} {{list}}[| {TOGETHER}| {TOGETHER}|, one [child|fork|agent] each| by forking| using fork][.|?|]",
    f"{POLITE}{SOLVE} {THESE}[| {TOGETHER}]{COLON}{{list}}",
    f"[{TOGETHER}|using {HELPERS}|by forking|with one child each][, |: ][{SOLVE} |]{{list}}[.|]",
    "[what are|what is|what's|I need|I want|I'm curious about|I'd like to know|help me with] {list}[?|.|]",
    f"[I have|here are|I've got|there are] {{n}} [sums|problems|tasks|jobs|things|questions]{COLON}{{list}}[.|]",
    f"[give|hand|send|assign|delegate] {{list}} to [separate|different|{{n}}] {HELPERS}[.|]",
    f"[|{FORK}[. |: ]]{{questions}}",
    "{list}[|.|?]",
)
ONE = (
    f"{ASK} {{said}}[?|?|]",
    f"{ASK} {{said}}[?|, exactly?| again?|, please?]",
    f"{POLITE}{SOLVE} {{said}}[.|.|| for me.|, please.]",
    "{said}[|?| = ?| =| please| equals what?| is what?]",
    f"[use the calculator|use calculate|without forking|don't fork|no need to fork][, |: |. ][just |]{SOLVE} {{said}}.",
    "[I need|I want to know|I wonder about|help me with|do you know|the value of|the answer to] {said}[.|?|]",
    "what does {said} [equal|make|give]?",
)
ONE_CHILD = f"{POLITE}[fork|spawn|start] [a|one|a single] [child|agent|copy] to {SOLVE} {{said}}[.|]"
SHARE = "[ [does|computes|calculates|takes|gets|handles|works out|should do|for|to do|to compute|on] |: ]"
TASK = f"[{SOLVE} {{said}}[.|]|{ASK} {{said}}?|{{said}}]"

TOOLS = (
    "I have two tools. `fork` starts copies of me that work side by side, each on its own task. "
    "`calculate` works out arithmetic."
)
TOO_SMALL = "I am too small for that: I can only fork and calculate. For real work, choose a larger model with --model."
TALK = (
    (3, "[hi|hello|hey|hey there|good [morning|evening]|yo|howdy|hi again][!||.]", "Hello! What shall I calculate?"),
    (
        1,
        "[how are you|how's it going|are you there|what's up|are you ready][| today]?",
        "I am fine, and ready to work.",
    ),
    (2, "[thanks|thank you|great, thanks|nice work|perfect|cool|that helps][!|.|]", "You are welcome."),
    (1, "[bye|goodbye|see you|good night|that's all for now][!|.|]", "Goodbye!"),
    (
        2,
        "[who are you|what are you|what's your name|introduce yourself|which model is this|tell me about you][?|]",
        "I am forkagent, running a tiny model on this machine. I can fork and calculate.",
    ),
    (
        6,
        "[which tools [can you use|are available|have you got]?|[list|describe|name|show me|tell me about] your tools."
        "|what [can you do|are your tools|are you able to do|tools are there|functions can you call]?|help"
        "|do you have [any |]tools?|what kind of tools can you call?|what abilities do you have?]",
        TOOLS,
    ),
    (
        3,
        "[what [is|does] [a fork|fork|forking|the fork tool][| do| mean]?|how [does fork work|do you fork]?"
        "|[explain|describe] [fork|forking|your children].|can you fork?|why would you fork?|what does a child know?]",
        "`fork` starts children that know all I know. Each does one task, and I get their answers.",
    ),
    (
        1,
        "[what does calculate do|how does the calculator work|can you do [math|arithmetic]|can you [multiply|divide]]?",
        "`calculate` works out an expression, such as 12 * 7. Give me one, or several.",
    ),
    (
        4,
        f"{POLITE}[[read|open|edit|delete|summarize] [README.md|main.py|my notes|the 3 files here]|run the tests"
        "|write [a Python script|a 500 word essay|a web app]|fix [the bug|line 42|my code]|search the web"
        "|list the files|check the weather|book a table for 2 at 7|refactor this and add tests][.|?|]",
        TOO_SMALL,
    ),
    (
        2,
        "[I have [2|3|four] [cats|kids] and [1|5] [dog|fish]|I was born in [1987|2001]|I turn [30|41] today"
        "|my name is [Sam|Ana|Lee]|I like [math|trains and tea]|it's raining here|I ran 10 km in 55 minutes][.|!]",
        "Good to know. Is there something I can calculate for you?",
    ),
)

# Work that needs no calculator: how it is named, its answer, and pairs that fill both.
FACTS = (
    (
        "the capital of {0}",
        "The capital of {0} is {1}.",
        "France Paris,Japan Tokyo,Italy Rome,Spain Madrid,Egypt Cairo,Peru Lima,Germany Berlin,Kenya Nairobi,"
        "Canada Ottawa,Greece Athens,Norway Oslo,China Beijing,Cuba Havana,Austria Vienna,Ireland Dublin",
    ),
    (
        "the opposite of {0}",
        "The opposite of {0} is {1}.",
        "hot cold,up down,big small,fast slow,early late,light dark,wet dry,full empty,rich poor,open closed",
    ),
    (
        "the plural of {0}",
        "The plural of {0} is {1}.",
        "mouse mice,foot feet,city cities,leaf leaves,box boxes,tooth teeth,goose geese,woman women",
    ),
)
