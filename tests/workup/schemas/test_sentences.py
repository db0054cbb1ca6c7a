"""A `sentence` quote keeps its negation, and is no longer than that needs."""

import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workup.schemas.sentences import sentences


def split(text):
    return [text[start:end] for start, end in sentences(text)]


def wrapped(text, width):
    options = {"break_long_words": False, "break_on_hyphens": False}
    return "\n".join(textwrap.fill(line, width, **options) for line in text.split("\n"))


@pytest.mark.parametrize(
    "text",
    [
        "Denies abd. pain, nausea or vomiting.",
        "Denies Abd. Pain.",
        "No periorb. edema or hepatosplenomeg. on exam.",
        "No known fhist. Crohn's disease.",
        "Periorb. Edema is absent.",
        "Denies palps. or syncope.",
        "Keine abd. Schmerzen.",
        "No... fever.",
        "No ? pneumonia.",
        "No fever (checked twice!) or chills.",
        "Chest pain? No.",
        "Pneumonia. Ruled out.",
        "There is no evidence of\npulmonary embolism.",
        "There is no evidence of\n\nPulmonary embolism.",
        "There is no acute\n\fPulmonary embolism.",
        "Increase metoprolol to\n50 mg twice daily.",
        "ROS: denies typical\nLyme symptoms: rash, fever.",
        "Denies:\n1. Chest pain\n2. Dyspnea",
        "Denies:\n\n1. Chest pain.\n\n2. Dyspnea. Even at night.\n\n3. Fever.",
        "Denies: (a) chest pain. (b) dyspnea.",
        "**Denies:**\n* Chest pain.\n* Dyspnea.",
        "Denies\n• Chest pain.\n• Dyspnea.",
        "Denies:\nChest pain.\nDyspnea.",
        "Denies:\n\nChest pain.\n\nDyspnea.",
        "Denies:\nCardiac: chest pain\nRespiratory: cough, wheeze, or shortness of breath at night",
        "Pertinent negatives\nChest pain.\nDyspnea.",
        "He denies the following.\n- Chest pain.\n- Dyspnea.",
        "Family history:\n- Mother: diabetes.\n- Father: stroke.",
        "Allergies\n1. Penicillin.\n2. Sulfa.",
        "否认\n发热。",
        "否认：\n1、胸痛。\n2、气短。",
    ],
)
def test_this_is_one_sentence(text):
    for form in text, text.upper(), text.lower(), text.replace("\n", "\r\n"):
        assert split(form) == [form]


@pytest.mark.parametrize(
    "parts",
    [
        ["Denies fever, e.g. at night. ", "Takes 2.5 mg b.i.d. for it! ", 'Dr. Li said "rest." ', "Why?"],
        ["No fever on Monday. ", "Now fever. ", "Takes 20 mg. ", "Abdomen soft."],
        ["NO ACUTE FRACTURE. ", "LUNGS ARE CLEAR. ", "NO PNEUMOTHORAX. ", "THERE IS A NODULE."],
        ["no fever. ", "cough for three days. ", "takes aspirin."],
        ["[doctor] any fever ?\n", "[patient] no . ", "none at all\n", "[doctor] good"],
        ["Denies:\n- Cough.\n- Rash.\n", "He has a fever.\n\n", "Plan:\n1. Rest\n2. Fluids\n\n", "Seen today"],
        ["Pulse: 80\n", "BP: 120/80\n\n", "Fever: no\n", "Cough: yes"],
        ["Skin: no rash\n", "Lungs: crackles at both bases, and a wheeze on the left"],
        ["REVIEW OF SYSTEMS\n\n", "• General: Denies fever.\n", "• Lungs: Endorses cough."],
        ["否认发热。", "咳嗽三天！", "बुखार नहीं है। ", "لا حمى؟ ", "열이 없다. ", "Жара нет. ", "Кашель."],
    ],
)
def test_these_are_several_sentences(parts):
    assert split("".join(parts)) == [part.strip() for part in parts]


@pytest.mark.parametrize(
    "denial", ["Denies abd. pain or nausea.", "NEGATIVE FOR: FEVER, WT. LOSS.", "DENIES: 1. RASH."]
)
def test_a_wrap_inside_words_does_not_split_a_sentence(denial):
    for width in range(1, 12):
        assert len(split(textwrap.fill(denial, width))) == 1


# Any abbreviation, not only those in the splitter's list.
SHORTENED = st.sampled_from(["abd.", "resp.", "L.", "e.g."]) | st.builds(
    "{}{}.".format, st.text("abcdeilnorstu", min_size=1, max_size=9), st.sampled_from("bcfvxz")
)
WORDS = st.sampled_from(["acute", "recent", "Lyme", "COVID-19", "grade 2", "2.5 cm", "-", "left-sided", "these signs:"])
FINDINGS = st.builds(
    lambda before, name: " ".join([*before, name]),
    st.lists(WORDS | SHORTENED, max_size=3),
    st.sampled_from(["pulmonary embolism", "chest pain", "Crohn's disease", "DVT", "dyspnea", "rash"]),
)
OTHERS = st.sampled_from(["", "He came in today. ", "Pulse: 80\n", "Plan:\n- Rest.\n\n", "BP is 120/80.\n", "Why? "])


@st.composite
def denials(draw):
    findings = draw(st.lists(FINDINGS, min_size=1, max_size=4))
    denial = draw(st.sampled_from(["No", "Denies", "There is no evidence of", "ROS: negative for", "She hasn't had"]))
    form = draw(st.sampled_from(["before", "after", "list"]))
    if form == "after":
        return f"Any {' and '.join(findings)} was ruled out."
    if form == "before":
        return f"{denial} {draw(st.sampled_from([', ', ' or ', '; '])).join(findings)}."
    mark, end = draw(st.sampled_from(["{}.", "({})", "-", "•"])), draw(st.sampled_from(["", "."]))
    gap = draw(st.sampled_from(["\n", " ", "\n\n"]))
    return gap.join([f"{denial}:", *(f"{mark.format(at)} {each}{end}" for at, each in enumerate(findings, 1))])


@settings(max_examples=200)
@given(OTHERS, denials(), OTHERS, st.integers(1, 100))
def test_neither_wrapping_nor_capitals_separate_a_negation_from_its_findings(before, denial, after, width):
    text, whole = f"{before}{denial}\n\n{after}", "".join(denial.upper().split())
    for form in text, text.upper(), wrapped(text, width), wrapped(text.upper(), width):
        assert any(whole in "".join(sentence.upper().split()) for sentence in split(form)), split(form)
