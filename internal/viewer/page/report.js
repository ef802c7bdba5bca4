// The start of a report, which is this module and those that it imports, joined in one file.
import { showSummary } from './summary.js';
import { applyTheme, assignHues } from './theme.js';

applyTheme();
const embedded = JSON.parse(document.getElementById('data')?.textContent ?? '');
assignHues(embedded.overview.functions);
showSummary(embedded.overview, embedded.profile);
