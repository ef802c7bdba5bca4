/** @import {Profile} from './types.js' */
/** @import {Model} from './model.js' */
import { Asker } from './api.js';
import { button, el, fill } from './dom.js';
import { position, threadName } from './format.js';
import { describeProfile } from './summary.js';

/**
 * Returns the controls of the range, and passes on its profile whenever that changes.
 * @param {Model} model
 * @param {Profile} whole
 * @param {(profile: Profile) => void} show
 */
export function rangeBar(model, whole, show) {
  const { threads } = model.overview;
  const asker = new Asker();
  const label = el('span', { class: 'range', 'aria-live': 'polite' });
  const scope = el('select', { 'aria-label': 'Threads' },
    el('option', { value: '-1' }, 'All threads'), ...threads.map((thread, i) => el('option', { value: String(i) }, threadName(thread))));
  scope.hidden = threads.length < 2;
  scope.addEventListener('change', () => model.setRange(model.range, Number(scope.value)));
  const clear = button('Whole run', () => model.setRange(null));
  const bar = el('div', { class: 'rangebar' }, label, scope, button('Use the view', () => model.setRange(model.view), { title: 'Make what the timeline shows the range' }), clear);

  const update = () => {
    const { range, axis, unit } = model;
    const point = (/** @type {number} */ x) => position(x, unit === 'ns' && range ? (range.to - range.from) / 100 : 1, unit, range?.to);
    const where = range ? `${point(range.from)} to ${point(range.to)}` : 'Whole run';
    const finish = (/** @type {Profile} */ profile) => {
      fill(label, el('strong', {}, where), `: ${describeProfile(profile)}`);
      bar.setAttribute('aria-busy', 'false');
      show(profile);
    };
    scope.value = String(model.scope);
    clear.hidden = !range;
    asker.cancel();
    if (!range && model.scope < 0) {
      finish(whole);
      return;
    }
    const progress = el('progress');
    fill(label, el('strong', {}, where), progress);
    bar.setAttribute('aria-busy', 'true');
    asker.ask('profile', { axis, ...range, thread: model.scope < 0 ? undefined : model.scope }, finish, (share) => { progress.value = share; });
  };
  model.on('range', update);
  update();
  return bar;
}
