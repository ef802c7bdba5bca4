/** @import {Hit} from './types.js' */
/** @import {Model} from './model.js' */
import { Asker } from './api.js';
import { button, el, fill } from './dom.js';
import { count, counted, measure, position, threadName } from './format.js';
import { matcher, swatched } from './table.js';

const maxSuggestions = 12;

/** Finds a function by name, and steps through its calls, slowest first. */
export class Search {
  /**
   * @param {Model} model
   * @param {() => void} onChoice
   */
  constructor(model, onChoice) {
    this.model = model;
    this.onChoice = onChoice;
    this.field = el('input', {
      type: 'search', placeholder: 'Find a function’s slowest calls  ( / )', spellcheck: 'false', autocomplete: 'off',
      role: 'combobox', 'aria-label': 'Find a function', 'aria-controls': 'suggestions', 'aria-expanded': 'false',
    });
    this.menu = el('ul', { id: 'suggestions', role: 'listbox', hidden: '' });
    this.counter = el('span', { class: 'counter', 'aria-live': 'polite' });
    this.stepper = el('span', { class: 'stepper', hidden: '' }, this.counter,
      button('‹', () => this.step(-1), { class: 'icon', 'aria-label': 'Slower call', title: 'Slower call ( P )' }),
      button('›', () => this.step(1), { class: 'icon', 'aria-label': 'Faster call', title: 'Faster call ( N )' }));
    this.element = el('div', { class: 'search' }, this.stepper, el('div', { class: 'combo' }, this.field, this.menu));
    this.heading = el('div', { class: 'toolbar' });
    this.list = el('div', { class: 'scroller' });
    this.panel = el('div', { class: 'column' }, this.heading, this.list);
    this.asker = new Asker();
    this.namer = new Asker();
    /** @type {'asked' | 'entered' | null} while the server has yet to say what the text names */
    this.naming = null;
    /** @type {number[]} */
    this.suggestions = [];
    this.suggested = 0;
    /** @type {Hit[]} */
    this.hits = [];
    /** @type {Hit | null} */
    this.hit = null;
    this.followsSlowest = false;
    /** @type {number[]} how much each function ran, to rank those that match */
    this.weights = [];
    /** @type {((matches: ReturnType<typeof matcher>) => void)} */
    this.onInput = () => {};
    this.field.addEventListener('input', () => this.lookUp());
    this.field.addEventListener('keydown', (event) => this.press(event));
    this.field.addEventListener('blur', () => {
      this.namer.cancel();
      this.naming = null;
      this.showSuggestions([]);
    });
    this.menu.addEventListener('pointerdown', (event) => event.preventDefault());
    model.on('sought', () => this.run());
    model.on('axis', () => this.run());
    // A slower call that turns up late must not take the view from someone who has moved on.
    model.on('view', () => { this.followsSlowest &&= this.hit === null || this.isSelecting === true; });
    this.isSelecting = false;
    this.run();
  }

  lookUp() {
    this.suggest();
    this.naming = 'asked';
    this.namer.ask('match', { name: this.field.value.trim() }, (/** @type {number[]} */ named) => {
      const isEntered = this.naming === 'entered';
      this.naming = null;
      this.suggest(new Set(named));
      if (isEntered && this.suggestions.length > 0) this.choose(this.suggestions[0]);
    });
  }

  /** @param {Set<number>} [named] */
  suggest(named) {
    const { functions } = this.model.overview;
    const matches = matcher(functions, this.field.value, named);
    const isExact = (/** @type {number} */ func) => Number(named?.has(func) ?? false);
    const found = matches ? [...functions.keys()].filter(matches).map((func) => ({ func, exact: isExact(func), weight: this.weights[func] ?? 0 })) : [];
    found.sort((a, b) => b.exact - a.exact || b.weight - a.weight);
    this.showSuggestions(found.slice(0, maxSuggestions).map(({ func }) => func), 0, Boolean(matches));
    this.onInput(matches);
    if (!matches) this.model.seek(-1);
  }

  /** @param {number[]} suggestions */
  showSuggestions(suggestions, suggested = 0, isOpen = suggestions.length > 0) {
    const { functions } = this.model.overview;
    this.suggestions = suggestions;
    this.suggested = suggested;
    fill(this.menu, ...suggestions.map((func, i) => {
      const option = el('li', { role: 'option', id: `suggestion-${i}`, 'aria-selected': String(i === suggested) },
        swatched(functions[func]), el('span', { class: 'muted' }, functions[func].module));
      option.addEventListener('click', () => this.choose(func));
      return option;
    }), suggestions.length === 0 && el('li', { class: 'muted' }, 'No function with such a name ran.'));
    this.menu.hidden = !isOpen;
    this.field.setAttribute('aria-expanded', String(isOpen));
    this.field.setAttribute('aria-activedescendant', suggestions.length > 0 ? `suggestion-${suggested}` : '');
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { suggestions, suggested } = this;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && suggestions.length > 0) this.showSuggestions(suggestions, (suggested + step + suggestions.length) % suggestions.length);
    else if (event.key === 'Enter' && this.naming && suggested === 0) this.naming = 'entered';
    else if (event.key === 'Enter' && suggestions.length > 0) this.choose(suggestions[suggested]);
    else if (event.key === 'Enter') this.step(event.shiftKey ? -1 : 1);
    else if (event.key === 'Escape') this.field.blur();
    else return;
    event.preventDefault();
  }

  /** @param {number} func */
  choose(func) {
    this.model.seek(func);
    this.followsSlowest = true;
    this.onChoice();
  }

  run() {
    const { sought, axis, overview } = this.model;
    this.asker.cancel();
    this.hit = null;
    this.followsSlowest = false;
    this.stepper.hidden = sought < 0;
    if (sought >= 0 || document.activeElement !== this.field) this.field.value = overview.functions[sought]?.name ?? '';
    this.onInput(null);
    this.show([], 0);
    if (sought < 0) return;
    this.asker.ask('search', { function: sought, axis }, (hits) => this.show(hits, 1), (share, hits) => this.show(hits, share));
  }

  /**
   * @param {Hit[]} hits
   * @param {number} share of the search that is done
   */
  show(hits, share) {
    const { sought, overview } = this.model;
    const hasChanged = hits.length === 0 || JSON.stringify(hits) !== JSON.stringify(this.hits);
    this.hits = hits;
    this.panel.setAttribute('aria-busy', String(sought >= 0 && share < 1));
    if (sought < 0) {
      fill(this.heading, el('span', { class: 'muted' }, 'Type a name in the field above, or click a function in the table.'));
    } else if (share < 1) {
      fill(this.heading, el('span', {}, 'The slowest calls so far of'), swatched(overview.functions[sought]), el('progress', { value: String(share) }));
    } else {
      fill(this.heading, el('span', {}, hits.length < 100 ? `${counted(hits.length, 'call')} of` : 'The 100 slowest calls of'), swatched(overview.functions[sought]));
    }
    if (this.followsSlowest && hits.length > 0 && this.rank() !== 0) this.go(hits[0], true);
    else if (hasChanged) this.render();
  }

  /** Returns the index of the current hit, or -1. */
  rank() {
    const { hit } = this;
    return this.hits.findIndex(({ thread, at, depth }) => thread === hit?.thread && at === hit.at && depth === hit.depth);
  }

  /** @param {number} step */
  step(step) {
    const hit = this.hits[this.rank() + step];
    if (hit) this.go(hit);
  }

  /** @param {Hit} hit */
  go(hit, followsSlowest = false) {
    const hadFocus = this.list.contains(document.activeElement);
    this.hit = hit;
    this.followsSlowest = followsSlowest;
    this.isSelecting = true;
    this.model.select(hit, 'frame', () => { this.isSelecting = false; });
    this.render();
    const row = this.list.querySelector('[aria-current]');
    row?.scrollIntoView({ block: 'nearest' });
    if (hadFocus) row?.querySelector('button')?.focus();
  }

  render() {
    const { unit, overview } = this.model;
    const rank = this.rank();
    const isTimed = unit !== 'instructions';
    this.counter.textContent = this.hits.length > 0 ? `${rank < 0 ? '–' : rank + 1} of ${this.hits.length}` : '';
    const heading = (/** @type {string} */ label) => el('th', { class: 'number', scope: 'col' }, label);
    const cell = (/** @type {string | Node} */ content) => el('td', { class: 'number' }, content);
    const rows = this.hits.map((hit, i) => {
      const row = el('tr', i === rank ? { 'aria-current': 'true' } : {},
        cell(el('button', { type: 'button', class: 'link' }, String(i + 1))), isTimed && cell(measure(hit.length, unit)), cell(count(hit.instructions)),
        cell(position(hit.from, 1, unit)), cell(count(hit.depth)), el('td', {}, threadName(overview.threads[hit.thread])));
      row.addEventListener('click', () => this.go(hit));
      return row;
    });
    fill(this.list, rows.length > 0 && el('table', { class: 'hits' },
      el('thead', {}, el('tr', {},
        heading('Rank'), isTimed && heading('Duration'), heading('Instructions'), heading('Starts at'), heading('Depth'), el('th', { scope: 'col' }, 'Thread'))),
      el('tbody', {}, ...rows)));
  }
}
