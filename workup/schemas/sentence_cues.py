"""Word lists that `sentences.py` uses to decide whether a sentence has ended. Matching ignores case."""

import regex


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_NEGATIONS = _words("""
    no not non none nor never neither nothing nil without cannot unable unlikely absent absence free lack lacks lacking
    deny denies denied denying denial neg negative negatives exclude excludes excluded ruled resolved refused refuses
    declined declines avoid stop discontinue w/o r/o -ve
    kein keine keinen keinem keiner nicht ohne verneint nein geen niet zonder
    pas sans aucun aucune nie ni sin niega ningún ninguna não sem nega senza nessun nessuna не нет без отрицает
""")
NEGATION = regex.compile(
    r"(?<!\w)\L<words>(?!\w)|n['\u2019]t\b|\(-\)|[否无無没沒未不Ø∅]|阴性|陰性|なし|ない|ません|없|않",
    regex.IGNORECASE,
    words=_NEGATIONS,
)

# A period after one of these, or after a single letter, does not end a sentence.
ABBREVIATIONS = _words("""
    dr drs mr mrs ms prof st vs approx incl excl esp cf eg ie viz fig ref pt pts hx fhx pmhx dx sx tx neg pos
    abd abdo abn abnl abnorm ant art assoc bil bilat card cerv chr dec decr diff dist elev epig evid ext fam freq gen
    hosp inc incr inf inflam int lat lt max med musc neuro occ palp path periph poss prev prob prod prox psych pulm
    rec reg resp rt sched sev sig signif sl sup surg susp sympt syst temp tend thor unilat vag vasc
    bzw ca ggf evtl chron pathol dcha izq
""")

# A line that ends with one of these words continues on the next line.
CONTINUATION_WORDS = _words("""
    no not nor neither without deny denies denied denying negatives
    a an the any or and but of for to with in on at by from as than is are was were has have had
""")
# These words extend a negation to the next finding, as in "no fever or chills".
CONNECTIVES = _words("or nor and of for")
# These words begin a new clause whether or not they are capitalised. Articles and nouns begin one only when
# capitalised.
SUBJECTS = _words("he she they we i you it there")
CLAUSE_OPENERS = SUBJECTS | _words("no denies")
CAPITALISED_CLAUSE_OPENERS = CLAUSE_OPENERS | _words(
    "the this that these his her their my our a an patient pt but now on in at"
)

# Words that often end a clinical sentence, and that the suffix rules below cannot tell apart from abbreviations.
_WHOLE_WORDS = """
    pain rash cough fever sleep sweat chest back neck head arm leg legs foot feet toe hand knee hip eye eyes ear ears
    skin lung heart liver blood stool mass loss gain drug use alcohol tobacco smoker cancer tumor ulcer murmur rubs
    soft clear intact well good fine okay yeah yes sure right left both all none day days week month year ago old today
    night rest time work home now yet too that this them you it me him her injury surgery history therapy нет nicht
"""
# Matches the end of a word that is certainly not an abbreviation. It is a fragment of a verbose pattern.
WHOLE_WORD = rf"""(?i: \b (?: {"|".join(_WHOLE_WORDS.split())} )
    | \p{{Latin}}{{2}} (?: ing|ung|ion|ity|ent|ain|ous|ness|sis|tis )
    | \p{{Latin}}{{3}} (?: ed|ly|al|ea|ia|ma | [^aeiou\W]e | [^aiosu\W]s )
    | \p{{Cyrillic}}{{3}} [аеиоуыьюяй] )"""

# Short answers that belong to the finding or question before them. They are fragments of verbose patterns.
DENIAL = r"(?i: no|none|nope|nil|never|denied|denies|neg|negative|absent|unlikely | ruled \s++ out | not \s++ \w++ )"
ANSWER = rf"(?i: {DENIAL} | yes|positive|present|normal )"
