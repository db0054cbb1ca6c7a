"""The words by which `sentences` judges whether a sentence has ended. Their case never matters."""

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

# A period after one of these ends no sentence, and nor does one after a single letter.
ABBREVIATIONS = _words("""
    dr drs mr mrs ms prof st vs approx incl excl esp cf eg ie viz fig ref pt pts hx fhx pmhx dx sx tx neg pos
    abd abdo abn abnl abnorm ant art assoc bil bilat card cerv chr dec decr diff dist elev epig evid ext fam freq gen
    hosp inc incr inf inflam int lat lt max med musc neuro occ palp path periph poss prev prob prod prox psych pulm
    rec reg resp rt sched sev sig signif sl sup surg susp sympt syst temp tend thor unilat vag vasc
    bzw ca ggf evtl chron pathol dcha izq
""")

# A line that ends with one of these goes on in the next.
UNFINISHED = _words("""
    no not nor neither without deny denies denied denying negatives
    a an the any or and but of for to with in on at by from as than is are was were has have had
""")
# These carry a negation on to the next finding.
CONNECTIVES = _words("or nor and of for")
# These begin a new clause in any case. Articles and nouns count only with a capital, which shows that they begin one.
SUBJECTS = _words("he she they we i you it there")
OPENERS = SUBJECTS | _words("no denies")
CAPITALISED_OPENERS = OPENERS | _words("the this that these his her their my our a an patient pt but now on in at")

# Whole words that often end a clinical sentence, and that their endings do not tell from abbreviations.
_WHOLE_WORDS = """
    pain rash cough fever sleep sweat chest back neck head arm leg legs foot feet toe hand knee hip eye eyes ear ears
    skin lung heart liver blood stool mass loss gain drug use alcohol tobacco smoker cancer tumor ulcer murmur rubs
    soft clear intact well good fine okay yeah yes sure right left both all none day days week month year ago old today
    night rest time work home now yet too that this them you it me him her injury surgery history therapy нет nicht
"""
# The end of a word that is surely no abbreviation, as a part of a verbose pattern.
WHOLE_WORD = rf"""(?i: \b (?: {"|".join(_WHOLE_WORDS.split())} )
    | \p{{Latin}}{{2}} (?: ing|ung|ion|ity|ent|ain|ous|ness|sis|tis )
    | \p{{Latin}}{{3}} (?: ed|ly|al|ea|ia|ma | [^aeiou\W]e | [^aiosu\W]s )
    | \p{{Cyrillic}}{{3}} [аеиоуыьюяй] )"""

# Answers that belong with the finding or the question before them, as parts of verbose patterns.
DENIAL = r"(?i: no|none|nope|nil|never|denied|denies|neg|negative|absent|unlikely | ruled \s++ out | not \s++ \w++ )"
ANSWER = rf"(?i: {DENIAL} | yes|positive|present|normal )"
