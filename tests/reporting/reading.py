"""What a result's cards and first screen say."""

from ood_icu.reporting.cards import site_cards
from ood_icu.reporting.overview import answers


def card_of(result, site):
    return next(card for card in site_cards(result.findings) if card.key == site)


def in_view(card):
    """Each value that is not folded away, by its label."""
    return {row.label: row.value for row in card.rows}


def details(card):
    return {row.label: row.value for row in card.details}


def problems(card):
    return {row.label: row.value for row in card.problems}


def answer_to(result, part_of_question):
    (answer,) = (each for each in answers(result.findings) if part_of_question in each.question)
    return answer


def records(table):
    """The rows of a small table, each by its headings."""
    return [dict(zip(table.headings, row, strict=True)) for row in table.rows]
