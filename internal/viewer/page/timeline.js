/** @import {Picture, Span} from './types.js' */
/** @import {Model} from './model.js' */
import { Asker, ask, complain } from './api.js';
import { el, fill } from './dom.js';
import { clamp, measure } from './format.js';
import { headingHeight, paintRange, paintRuler, paintTrack, rulerHeight } from './paint.js';
import { Surface, rowHeight } from './surface.js';

/**
 * @typedef {object} Track a thread's place in the timeline
 * @property {number} thread
 * @property {boolean} isOpen
 * @property {number} rows
 * @property {number} rowHeight
 * @property {number} top of its heading, in the content
 * @property {number} bottom
 * @property {number} depth of the deepest stack that any picture has had
 * @property {(Picture & {view: Span, width: number}) | null} picture the latest, which may be of another view
 */

const foldedRows = 24;
const foldedRowHeight = 2;
const maxTracks = 256;
/** The milliseconds for which a view must rest to be worth a fine picture. */
const rest = 200;

export class Timeline {
  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    this.surface = new Surface('Timeline. W and S zoom, A and D move, arrow keys go from call to call.', (pen) => this.paint(pen));
    this.status = el('div', { class: 'status' });
    this.element = el('section', { class: 'timeline', 'aria-busy': 'true' }, this.surface.element, this.status);
    const { threads, crashed } = model.overview;
    const busiest = threads.reduce((best, { instructions }, i) => (instructions > threads[best].instructions ? i : best), 0);
    const fitsOpen = threads.reduce((rows, { depth }) => rows + depth + 2, 0) <= 30;
    /** @type {Track[]} */
    this.tracks = threads.map(({ depth }, thread) => ({
      thread, isOpen: fitsOpen || threads.length === 1 || thread === crashed || (threads.length === 2 && thread === busiest),
      rows: 0, rowHeight: 0, top: 0, bottom: 0, depth, picture: null,
    }));
    /** @type {Span | null} the range that is being dragged out */
    this.sweep = null;
    this.asked = '';
    this.isAsking = false;
    this.refiner = new Asker();
    this.refineTimer = 0;
    this.arrange();
    for (const topic of /** @type {const} */ (['view', 'range', 'sought'])) model.on(topic, () => this.redraw());
    model.on('axis', () => this.tracks.forEach((track) => { track.picture = null; }));
    model.on('call', () => this.revealCall());
  }

  redraw() {
    this.element.setAttribute('aria-busy', 'true');
    this.surface.redraw();
  }

  arrange() {
    let top = rulerHeight;
    for (const track of this.tracks) {
      track.rows = track.isOpen ? track.depth : Math.min(track.depth, foldedRows);
      track.rowHeight = track.isOpen ? rowHeight : foldedRowHeight;
      track.top = top;
      track.bottom = top = top + headingHeight + track.rows * track.rowHeight + 6;
    }
    this.surface.setContentHeight(top);
    this.redraw();
  }

  /** @param {Track} track */
  toggle(track) {
    track.isOpen = !track.isOpen;
    this.arrange();
    this.surface.reveal(track.top - rulerHeight, track.top + headingHeight);
  }

  revealCall() {
    const { call } = this.model;
    if (call) {
      const track = this.tracks[call.thread];
      track.isOpen = true;
      track.depth = Math.max(track.depth, call.depth + 1);
      this.arrange();
      const top = track.top + headingHeight + call.depth * rowHeight;
      this.surface.reveal(top - rulerHeight - headingHeight, top + 2 * rowHeight);
    }
    this.redraw();
  }

  visibleTracks() {
    const { top, height } = this.surface;
    return this.tracks.filter((track) => track.bottom > top + rulerHeight && track.top < top + height).slice(0, maxTracks);
  }

  /** @param {number} x in pixels */
  pointAt(x) {
    const { from, to } = this.model.view;
    return from + x / this.surface.width * (to - from);
  }

  /** @param {CanvasRenderingContext2D} pen */
  paint(pen) {
    const tracks = this.visibleTracks();
    const scene = { pen, model: this.model, width: this.surface.width, height: this.surface.height, scrolled: this.surface.top };
    for (const track of tracks) paintTrack(scene, track);
    paintRuler(scene);
    paintRange(scene, this.sweep ?? this.model.range);
    this.describe(tracks);
    this.refresh(tracks);
  }

  /** @param {Track[]} tracks */
  describe(tracks) {
    const { view, unit, overview } = this.model;
    const has = (/** @type {'sampled' | 'crowds' | 'waits' | 'gaps'} */ list) => tracks.some(({ picture }) => picture?.[list].length);
    const key = (/** @type {string} */ kind, /** @type {string} */ text) => el('span', { class: `key ${kind}` }, text);
    fill(this.status,
      el('span', { class: 'width' }, `${measure(view.to - view.from, unit)} in view`),
      unit !== 'instructions' && overview.stretched && el('span', {}, 'recording has stretched time'),
      el('span', { class: 'spacer' }),
      key('single', 'one call'),
      has('crowds') && key('crowd', 'many short calls'),
      has('waits') && key('wait', 'outside traced code'),
      has('gaps') && key('gap', 'gap'),
      has('sampled') ? key('sampled', 'summary from samples; zoom in for every call') : el('span', { class: 'exact' }, 'drawn from every call'));
  }

  /**
   * Asks for the picture of what is on the screen. Until it comes, the last one is stretched to fit.
   * @param {Track[]} tracks
   */
  async refresh(tracks) {
    if (this.isAsking) return;
    const { top, height } = this.surface;
    const { axis, view } = this.model;
    const width = clamp(this.surface.width, 1, 16384);
    const rowsOf = (/** @type {Track} */ track) => {
      // Whole blocks of rows save asking again for each step of scrolling.
      const block = 32;
      const first = track.isOpen ? Math.max(Math.floor((top - track.top - headingHeight) / rowHeight / block), 0) * block : 0;
      return [track.thread, first, track.isOpen ? Math.min(Math.ceil(height / rowHeight) + block, 1024) : foldedRows].join();
    };
    const parameters = { axis, ...view, width, track: tracks.map(rowsOf) };
    if (this.asked === JSON.stringify(parameters)) {
      this.element.setAttribute('aria-busy', String(tracks.some(({ picture }) => picture?.rough)));
      return;
    }
    const show = (/** @type {Picture[]} */ pictures) => {
      if (axis !== this.model.axis) return;
      for (const track of this.tracks) track.picture = null;
      tracks.forEach((track, i) => {
        track.picture = { ...pictures[i], view, width };
        track.depth = Math.max(track.depth, pictures[i].depth);
      });
      this.arrange();
    };
    this.asked = JSON.stringify(parameters);
    this.isAsking = true;
    clearTimeout(this.refineTimer);
    this.refiner.cancel();
    try {
      /** @type {Picture[]} */
      const pictures = await ask('draw', parameters);
      show(pictures);
      if (pictures.some(({ rough }) => rough)) this.refineTimer = setTimeout(() => this.refiner.ask('draw', { ...parameters, fine: 1 }, show), rest);
    } catch (error) {
      complain(/** @type {Error} */ (error));
    }
    this.isAsking = false;
    this.redraw();
  }
}
