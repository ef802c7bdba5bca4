/** @import {Overview} from './types.js' */
/** @import {Child} from './dom.js' */
import { button, el, fill } from './dom.js';
import { clamp } from './format.js';
import { toggleTheme } from './theme.js';

export class Tabs {
  constructor() {
    this.list = el('div', { role: 'tablist', 'aria-label': 'Details' });
    this.bar = el('div', { class: 'tabbar' }, this.list);
    this.element = el('section', { class: 'tabs' }, this.bar);
    /** @type {Map<string, {tab: HTMLElement, panel: HTMLElement}>} */
    this.all = new Map();
    this.current = '';
    this.onChange = () => {};
    this.list.addEventListener('keydown', (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      const ids = [...this.all.keys()];
      this.show(ids[(ids.indexOf(this.current) + step + ids.length) % ids.length]);
      this.all.get(this.current)?.tab.focus();
      event.preventDefault();
    });
  }

  /**
   * @param {string} id
   * @param {string} label
   * @param {HTMLElement} content
   */
  add(id, label, content) {
    const tab = button(label, () => this.show(id), { role: 'tab', id: `tab-${id}`, 'aria-controls': `panel-${id}` });
    const panel = el('div', { role: 'tabpanel', id: `panel-${id}`, 'aria-labelledby': `tab-${id}` }, content);
    this.all.set(id, { tab, panel });
    this.list.append(tab);
    this.element.append(panel);
    this.show(this.current || id);
  }

  /** @param {Overview} overview */
  addTexts({ crash, notes }) {
    if (crash) this.add('crash', 'Crash', el('pre', { tabindex: '0' }, crash));
    if (notes) this.add('notes', 'Notes', el('pre', { tabindex: '0' }, notes));
  }

  /** @param {string} id */
  show(id) {
    if (!this.all.has(id)) return;
    this.current = id;
    for (const [other, { tab, panel }] of this.all) {
      tab.setAttribute('aria-selected', String(other === id));
      tab.tabIndex = other === id ? 0 : -1;
      panel.hidden = other !== id;
    }
    this.onChange();
  }
}

/**
 * Lays the page out: a heading, and two parts that share the rest.
 * @param {Overview} overview
 * @param {string} summary
 * @param {Child[]} controls
 * @param {HTMLElement} upper
 * @param {HTMLElement} lower
 */
export function layOut(overview, summary, controls, upper, lower) {
  document.title = `${overview.title} · backtrail`;
  const header = el('header', {},
    el('span', { class: 'brand' }, 'backtrail'),
    el('h1', {}, overview.title),
    el('span', { class: 'summary' }, summary),
    ...controls,
    button('◐', toggleTheme, { class: 'icon', 'aria-label': 'Light or dark', title: 'Light or dark' }));
  fill(document.body, header, el('main', {}, upper, splitter(lower), lower));
}

/** @param {HTMLElement} lower */
function splitter(lower) {
  const bar = el('div', { class: 'splitter', role: 'separator', tabindex: '0', 'aria-label': 'Height of the details' });
  const resize = (/** @type {number} */ height) => {
    const share = clamp(100 * height / innerHeight, 6, 80);
    lower.style.height = `${share}vh`;
    bar.setAttribute('aria-valuenow', share.toFixed(0));
  };
  resize(0.4 * innerHeight);
  bar.addEventListener('pointerdown', (event) => bar.setPointerCapture(event.pointerId));
  bar.addEventListener('pointermove', (event) => {
    if (bar.hasPointerCapture(event.pointerId)) resize(innerHeight - event.clientY);
  });
  bar.addEventListener('keydown', (event) => {
    const step = { ArrowUp: 40, ArrowDown: -40 }[event.key];
    if (!step) return;
    resize(lower.offsetHeight + step);
    event.preventDefault();
  });
  return bar;
}
