"""A synthetic Spanish-English corpus of requests at a hotel desk, drawn from a small grammar."""

import random
import re
from pathlib import Path

from rnnlm_jax.core.files import write_text

SENTENCES = {"train": 8000, "valid": 400, "test": 800}

_NAMES = "Ana Carmen Diego Elena Jorge Lucía Marta Pablo Rosa Sergio"
_SURNAMES = "Blanco Castro Díaz Gil Molina Navarro Ortega Rubio Serrano Vidal"

# Each choice is "Spanish | English". A {slot} stands for one choice of that rule, on both sides.
_GRAMMAR: dict[str, list[str]] = {
    "sentence": [
        "{greeting} , {statement} . | {greeting} , {statement} .",
        "{statement} . | {statement} .",
        "¿ {question} ? | {question} ?",
        "¿ {question} , por favor ? | {question} , please ?",
    ],
    "statement": [
        "quisiera {room} {stay} | I would like {room} {stay}",
        "he reservado {room} a nombre de {name} {surname} | I have booked {room} for {name} {surname}",
        "nos vamos el {day} a las {hour} | we are leaving on {day} at {hour}",
        "llegaremos el {day} | we will arrive on {day}",
        "no funciona {fixture} de la habitación {number} | {fixture} in room {number} does not work",
        "he perdido {belonging} | I have lost {belonging}",
        "me llamo {name} {surname} | my name is {name} {surname}",
    ],
    "question": [
        "tienen {room} {stay} | do you have {room} {stay}",
        "cuánto cuesta {room} | how much is {room}",
        "puede despertarnos el {day} a las {hour} | could you wake us up on {day} at {hour}",
        "puede subir {belonging} a la habitación {number} | could you take {belonging} up to room {number}",
        "puede pedirme un taxi para las {hour} | could you call me a taxi for {hour}",
        "puede prepararnos la cuenta | could you prepare our bill",
        "dónde está {place} | where is {place}",
    ],
    "room": [
        "una habitación {kind} | a {kind} room",
        "una habitación {kind} con {comfort} | a {kind} room with {comfort}",
    ],
    "stay": [
        "para esta noche | for tonight",
        "para {digit} noches | for {digit} nights",
        "hasta el {day} | until {day}",
    ],
    "greeting": ["buenos días | good morning", "buenas tardes | good afternoon", "perdone | excuse me"],
    "kind": ["individual | single", "doble | double", "tranquila | quiet", "grande | large"],
    "comfort": ["ducha | a shower", "balcón | a balcony", "vistas al mar | a sea view", "cuna | a cot"],
    "fixture": ["la luz | the light", "el teléfono | the telephone", "la calefacción | the heating"],
    "belonging": ["mi maleta | my suitcase", "nuestro equipaje | our luggage", "mi abrigo | my coat"],
    "place": ["el ascensor | the lift", "el comedor | the dining room", "la piscina | the pool"],
    "day": [
        "lunes | Monday",
        "martes | Tuesday",
        "miércoles | Wednesday",
        "jueves | Thursday",
        "viernes | Friday",
        "sábado | Saturday",
        "domingo | Sunday",
    ],
    "hour": [
        "{digit} | {digit} o'clock",
        "{digit} y media | half past {digit}",
        "{digit} menos cuarto | a quarter to {digit}",
    ],
    "number": ["{floor} cero {digit} | {floor} oh {digit}"],
    "floor": ["uno | one", "dos | two", "tres | three"],
    "digit": ["dos | two", "tres | three", "cinco | five", "seis | six", "siete | seven", "ocho | eight"],
    "name": [f"{name} | {name}" for name in _NAMES.split()],
    "surname": [f"{name} | {name}" for name in _SURNAMES.split()],
}


def _expand(rule: str, generator: random.Random) -> tuple[str, str]:
    choices = _GRAMMAR[rule]
    # random() is the one method whose sequence Python promises to keep.
    spanish, english = choices[int(generator.random() * len(choices))].split(" | ")
    slots = {slot: _expand(slot, generator) for slot in re.findall(r"{(\w+)}", spanish)}
    return (
        spanish.format_map({slot: pair[0] for slot, pair in slots.items()}),
        english.format_map({slot: pair[1] for slot, pair in slots.items()}),
    )


def write_demo_corpus(folder: Path) -> None:
    """Write synthetic.{train,valid,test}.{es,en}, the same every time."""
    generator = random.Random(0)
    for split, count in SENTENCES.items():
        pairs = [_expand("sentence", generator) for _ in range(count)]
        for side, language in enumerate(("es", "en")):
            write_text(folder / f"synthetic.{split}.{language}", "".join(pair[side] + "\n" for pair in pairs))
