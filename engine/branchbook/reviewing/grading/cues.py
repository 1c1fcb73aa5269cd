"""The words and punctuation that show what role a candidate has in a reply.

The patterns apply to lower-case text in which each candidate is one placeholder character, written § here.
"""

import re

from branchbook.reviewing.grading.typesetting import BOX_END, BOX_START

# Placeholders come from a private-use plane of Unicode.
FIRST_PLACEHOLDER = 0xF0000
_PLACEHOLDER = "[\U000f0000-\U000fffff]"


def compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("§", _PLACEHOLDER), re.MULTILINE)


_ANSWER_WORDS = "answer|antwort|réponse|respuesta|resposta|risposta|antwoord|ответ|الجواب|उत्तर"
ANSWER_LABEL = (
    rf"(?:(?:(?<!long )\b(?:{_ANSWER_WORDS})\b|答案|答え|正解|정답)"
    r"(?: (?:to|for) [^.:\n]{1,60}?| here| correct[ae]| finale?| corretta)?\**"
    r"(?: ?(?:[:=—-]|是|为|は|은|$)| (?:is|would be|should be|must be|ist|lautet|est|es|é|è|هو)\b:?)"
    r"|\b(?:category|label|classification|sentiment|intent|verdict)\**(?::| is\b))"
)
COPULA = r"(?:\b(?:is|are|was|were|be|as|equals|get|ist|est|es|é|è)\b|(?<=it)'s|(?<=that)'s|[:=≈—]|是|为|等于)"
_FILLER = (
    r"(?:[\s*\"'(:~]|\b(?:the|an?|la|option|choice|letter|about|approximately|roughly|around|exactly|just|only|"
    r"actually|therefore|thus|indeed|clearly|probably|likely|most|definitely|simply|[a-z] ?=)(?![\w])){0,12}+"
)
_SENTENCE_END = r"[.!?]+(?=[\s*]|$)|\n"
_THEREFORE = (
    r"\b(?:so|therefore|thus|hence|overall|finally|in conclusion|leaves|(?<!in )total|"
    r"donc|daher|insgesamt|portanto|entonces|por lo tanto|quindi|итого|значит)\b|所以|因此|したがって"
)
_CLAUSE = rf"(?:(?!{_SENTENCE_END}|{ANSWER_LABEL}|\b(?:so|but|therefore)\b)[^,;{BOX_START}]){{0,300}}+"
REJECTION = "wrong|incorrect|tempting|trap|distractor|fails|falsch|faux|✗|❌|是错|ではな"
_NEGATION = r"(?:\b(?:not|never|nothing|anything but|neither|nor|no longer|cannot|no|nicht|pas|non|não|не)|n't|不是)"
_AFTER_NEGATION = "be|sure|know|if|think|believe|say|that|it's|it|is|was|es|é|è|in|by|really|quite|look like"

# Text that supports the answer. It is read only if it opens a reply that has no other candidate.
SUPPORT = compile_pattern(
    # A counterfactual, with its consequence.
    r"\b(?:if [^.,\n]{0,80}?\b(?:had|were|meant|asked)\b|had (?:the|it|we|you) )[^.\n]{0,120}?\bwould\b[^.\n]{0,200}"
    rf"|\b(?:because|since|if|(?<=, )as(?! well| a result| follows)|porque|parce que|weil)\b"
    rf"{_CLAUSE}(?:, which{_CLAUSE})?"
    # A note or verification, to the end of its line, or to the end of its paragraph under a heading.
    r"|(?:^(?:#+ |\*\*)(?:step §\W+)?(?:check|verif).*\n+"
    r"|(?:^|(?<=[.!] ))[*>( ]{0,4}(?:note|check|verif\w+|to (?:check|verify)|fun fact|reason|confidence)\b)"
    rf"(?:(?!{ANSWER_LABEL}|\bactually\b)[^\n{BOX_START}]){{0,500}}+"
)
# Text that mentions a candidate without asserting it.
ASIDES = [
    compile_pattern(pattern)
    for pattern in (
        # A parenthesis, other than one around a candidate that follows no other.
        r"(?<=§) ?\([^()\n]{1,200}\)|(?<=[^\n.] )\((?!§\))[^()\n]{1,200}\)|(?<=\. )\([^()\n]{9,200}\.\)",
        # A list of eliminated candidates.
        r"\b(?:rul(?:e|es|ed|ing) out|eliminat\w+) (?:options |choices )?§(?:, §){0,8},? (?:and|or) §",
        # A relative clause inside a sentence, and a description that follows a candidate.
        rf", (?:which|who) (?!is|are|makes|gives|means|equals|comes|leaves){_CLAUSE},(?! so\b)"
        rf"|(?<=§)\**, (?:(?:an?|the) (?!total|sum)\w+ (?:of|to)|having|who|named (?:after|for))\b{_CLAUSE}",
        # A phrase that gives background, before or after the main clause.
        rf"(?:^|(?<=\. ))(?:[a-z]+ed|born|built|written) (?:in|on|by) {_CLAUSE},"
        rf"|, (?:[a-z]+ed by|(?:an?|§)(?: [a-z]+)? (?:after|before))\b{_CLAUSE}",
        # The parts of a total.
        r"(?<=§) [a-z]+s\**: § [a-z]+(?:, § [a-z]+){0,8},? and § [a-z]+(?=\.)",
        # A concession, comparison, supposition or opinion of others.
        r"\b(?:although|though|while|whereas|despite|unlike|whether|unless|suppose|assuming|than|instead of|"
        r"(?<=, )followed by|compared (?:to|with)|rul(?:e|es|ed|ing) out|eliminat\w+|at first|initially|"
        r"(?:intuitive|obvious|naive|tempting|first|initial) (?:answer|thought|guess|instinct)|"
        r"(?:confused|mistaken) (?:with|for)|tempting to|used to think|"
        r"(?:common|classic) (?:mistake|error|misconception)|"
        r"(?:some|many|people|you might|one might) (?:\w+ )?(?:say|think|believe|assume|argue|guess|expect)"
        rf")\b{_CLAUSE}(?:, which{_CLAUSE})?",
        # An offer of more help.
        r"\b(?:would you like|do you want|let me know|feel free)\b.{0,500}",
        # A negated candidate.
        rf"(?:{_NEGATION}|\b(?:impossible|hard|wrong) to)(?: (?:{_AFTER_NEGATION})\b){{0,5}}{_FILLER}"
        rf"§(?:\)?,? n?or {_FILLER}§){{0,8}}",
        # A rejected candidate, or a list of them.
        r"§(?:[).:*— -]{0,5}(?:(?:is|was|would be|seems|looks|ist|est|es) )?"
        r"|(?:\)?(?:,| and|, and| or| und) \(?§){0,8}[)* ]{0,4}(?:are|were|sind) )"
        rf"(?:also |clearly |both |all |a |an |common ){{0,3}}(?:{REJECTION})",
        # The approximation of an exact result.
        r"(?<== §) ?≈ ?§",
        # The left side of an equation, and the starting value of a change.
        r"§(?: [^\W\d]{1,20})?(?= ?[=≈] ?\**§)|(?<!ranges )(?<!anywhere )\bfrom §(?= to §)",
    )
]
# "X is not …" rejects X, unless the question is which one is not.
DENIED_SUBJECT = compile_pattern(r"§\)?\** (?:is|are|was|does|did|do|can|would)(?:n't|'t| ?not)\b(?! only| just)")
NEGATIVE_QUESTION = re.compile(r"(?i)\b(?:which|what|who)\b[^.?\n]{0,100}(?:not|n't|never)\b")

# What marks a candidate as the answer, or withdraws the candidates before it.
CORRECTION = compile_pattern(
    r"\b(?:wait(?=[,.:!—])(?!,? let me (?:double.)?(?:check|verify))|oops|correction|i meant|scratch that|my mistake|"
    r"hold on|i forgot|i mis\w+|i made an? (?:mistake|error)|let me (?:correct|re(?:do|count|calculate|consider))|"
    r"on (?:second thought|reflection))\b|(?:^|[.!?] |\b(?:hmm|no|oh), )(?:actually|sorry),"
)
DECLARATION = compile_pattern(
    rf"(?:{BOX_START}[^{BOX_END}\n]{{0,200}}?|(?:{ANSWER_LABEL}|"
    rf"\b(?:correct|right|best) (?:option|choice|one)(?: is|:)|"
    rf"\bi(?:'d| would|'ll| will)? (?:choose|pick|select|go with)){_FILLER})(§)"
)
ENDORSEMENT = compile_pattern(
    r"(§)[).:*— -]{0,5}(?:is (?:the )?(?:correct|right|best|answer)\b|(?:correct|right)(?=[.,:;!]|$)|[✓✅]"
    r"|(?:(?<=option § )|(?<=choice § ))(?:best )?(?:fits|captures|matches|passes|works|satisfies)\b(?![^.\n]*\bbut\b))"
)
ABSTENTION = compile_pattern(
    r"\b(?:(?:cannot|can't|impossible to|unable to) (?:be )?(?:determine|answer|tell|give|say)|"
    r"(?:not|n't have) enough information|none of the (?:options|choices|above))"
)

# The structure of a reply that declares no answer.
LABEL = compile_pattern(ANSWER_LABEL)
OPENING = compile_pattern(rf"\A[#>\s]*+{_FILLER}(§)[*\")]*(?:[.,:;!)](?! =)| [—–(-]| *$| [a-z]+s\**(?:\.|$))")
LIST_ITEM = compile_pattern(r"^[-*( ]{0,5}§")
EXPLANATION = compile_pattern(r"^[#* ]{0,6}(?:explanation|reasoning|why)\b|\bhere(?:'s| is) (?:why|how)\b")
CALCULATION = compile_pattern(r"[=≈] ?\**§|\bstep \d")
# The words that start the result within a sentence, and those that show a sentence to be the conclusion.
RESULT_CLAUSE = compile_pattern(
    r"\b(?:but|however|instead|leaving|making|giving|which (?:is|makes|gives|means|equals|comes to)|"
    r"round(?:s|ed|ing) (?:up |down )?to|"
    r"(?<=, )(?:earning|yielding|totall?ing|resulting|bringing|costing|saving)|"
    rf"(?:(?<=§ )|(?<=§` ))(?:gives|yields|becomes|returns))\b|{_THEREFORE}"
)
CONCLUSION = compile_pattern(rf"{_THEREFORE}|\b(?:altogether|together|in all|in total)\b")
LAST_STEP = compile_pattern(r"\b(?:now|left|ends? up|remain\w*|after|then|(?:add|subtract|multiply|divid)ing)\b")
SENTENCE = compile_pattern(rf"(?:(?!{_SENTENCE_END}).)++(?:[.!?]+)?")
KEYWORD = re.compile(r"\b(?!what|when|which|many|much|does|have|that|they|there|with)[^\W\d]{4}")
ANY_CANDIDATE = compile_pattern("§")

# A candidate's position in its sentence.
AFTER_EQUALS = compile_pattern(r"[=≈] ?\**(§)")
BEFORE_TOTAL = compile_pattern(r"(§)(?: \w+)? (?:in total|in all|altogether)\b")
AFTER_COPULA = compile_pattern(rf"{COPULA}{_FILLER}(§)")
EMPHASIZED = compile_pattern(r"(?<![^\s(])\*\*[^*\n]{0,40}?(§)[^*:\n]{0,40}\*\*(?!:)")
# What precedes a candidate that only qualifies something else, as in "for 16 glasses" and "Apollo 11".
PREPOSITION = re.compile(r"(?i)\b(?:for|of|over|per|in|on|at|after|from|with|including|until|by|under) \Z")
NAME = re.compile(r"\b(?:the|each|all|his|her|their|(?!(?:About|Around|Just|So|Th[eu][nsr]\w*|\w+ly) )[A-Z]\w+) \Z")

# Several candidates offered as one answer, as in "12 or 13".
_JOINER = (
    rf"[)*\"{BOX_END}]{{0,3}}(?: [^\W\d]{{1,20}}(?= or))?"
    r"(?: ?,? (?:or|and|to|ou|oder|o)|,(?! § (?!or|and)\w)| ?[/–-]|或)"
)
ALTERNATIVES = compile_pattern(rf"§(?:{_JOINER}(?: (?:maybe|possibly|perhaps|else))?{_FILLER}{BOX_START}?§){{1,30}}")
